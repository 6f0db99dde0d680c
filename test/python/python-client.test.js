// A Python client and a Node.js server. The assertions of a check are in checks.py.
import { expect, test } from 'vitest'
import { startServer } from '../support/index.js'
import { expectQuietPython, nodeServer, pythonClient } from './python.fixture.js'

expectQuietPython()

test.each([
  'values',
  'structs',
  'differing_schemas',
  'refused_block',
  'errors',
  'context',
  'cancellation',
  'streams',
  'stalled_handler',
])('the check of %s passes', async (name) => {
  const [server, { check }] = await Promise.all([nodeServer(), pythonClient()])
  expect(await check(name, server.address)).toBeNull()
  expect(server.logs).toEqual([])
})

test('a killed server fails its calls', async () => {
  const fixture = new URL('node-server.fixture.js', import.meta.url)
  const [server, { check }] = await Promise.all([startServer(fixture, { ownProcess: true }), pythonClient()])
  expect(await check('killed_server', server.address, { pid: server.process.pid })).toBeNull()
})

test('a call outlasts a graceful close, and the next reaches the successor', async () => {
  const [server, { check }] = await Promise.all([nodeServer(), pythonClient()])
  const checked = check('outlives_restart', server.address, { tag: 'a' })
  await expect.poll(() => server.record('a').sleeping, { interval: 5 }).toBe(1)
  await server.close({ graceMs: Infinity })
  await nodeServer(server.address)
  expect(await checked).toEqual(['slept', 'again'])
})
