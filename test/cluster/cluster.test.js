import { mkdtempSync, rmSync, symlinkSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { fileURLToPath } from 'node:url'
import { expect, onTestFinished, test } from 'vitest'
import { dial, failureOf, localServer } from '../support/index.js'
import { freeName, startCluster, testCluster } from './cluster.fixture.js'
import { workers } from './contract.fixture.js'

testCluster('shm', freeName, 'shm')

test.each([
  ['entry file', (entry) => ({ entry: entry('shop.js') }), (entry) => ({ entry: entry('blog.js') })],
  [
    'name under pm2',
    (entry, id) => ({ entry: entry(`v${id}.js`), env: { pm_id: id, name: 'shop' } }),
    (entry) => ({ entry: entry('v0.js'), env: { pm_id: 2, name: 'blog' } }),
  ],
])('an application with another %s finds the address in use, and a new deploy joins', async (_, shop, blog) => {
  const entryInNewFolder = (name) => {
    const folder = mkdtempSync(join(tmpdir(), 'rdma-rpc-deploy-'))
    onTestFinished(() => rmSync(folder, { recursive: true }))
    symlinkSync(fileURLToPath(new URL('worker.fixture.js', import.meta.url)), join(folder, name))
    return join(folder, name)
  }
  const cluster = await startCluster(freeName(), 0)
  for (const id of [0, 1]) expect((await cluster.start(shop(entryInNewFolder, id))).error).toBeUndefined()
  expect((await cluster.start(blog(entryInNewFolder))).error).toMatch(/in use/)
})

test('calls take turns on several connections to one server', async () => {
  const peers = new Set()
  const server = (await localServer()).add(workers, { id: (_, call) => peers.add(call.peer).size })
  const connection = await dial(server.address, { connections: 3 })
  const { id } = connection.client(workers)
  expect([await id(), await id(), await id(), await id()]).toEqual([1, 2, 3, 3])
  expect((await dial([server.address], { connections: 2 })).peers()).toHaveLength(2)
  await server.close()
  expect((await failureOf(dial(server.address, { connections: 3 }))).message).toMatch(/^Cannot connect to/)
})

test.each([0, 1.5, '2', 1025])('connections: %j is refused', async (connections) => {
  expect((await failureOf(dial('tcp://127.0.0.1:1', { connections }))).message).toContain('connections must be')
})
