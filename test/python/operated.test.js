// What an operator needs of Python, with Python at either end: middleware, health, statistics, shedding and batching.
import { setTimeout as sleep } from 'node:timers/promises'
import { method, service, stream, value } from 'rdma-rpc'
import { expect, test } from 'vitest'
import { dial, drain, failureOf, localServer, range } from '../support/index.js'
import { subject } from './contract.fixture.js'
import { createHandlers } from './node-server.fixture.js'
import { expectQuietPython, pythonClient, pythonPair, startPython } from './python.fixture.js'

const call = method(value(), value())
/** operated.py is its other half. */
const operated = service('operated', { pid: call, setServing: call, stats: call, work: call, batch: call })
const monitor = service('rdma-rpc.monitor', { watch: method(value(), stream(value())) })

expectQuietPython()

async function operatedPair(options, connectOptions) {
  const pair = await pythonPair(options, connectOptions)
  return { ...pair, operated: pair.connection.client(operated) }
}

test("a Python server's middleware reads metadata, refuses, and adds to the reply", async () => {
  const { client } = await pythonPair({ use: ['require_tenant'] })
  const replies = []
  const options = { metadata: { tenant: 'acme' }, onMetadata: (metadata) => replies.push(metadata) }
  expect([await client.echo(1, options), replies]).toEqual([1, [{ servedFor: 'acme' }]])
  expect(await failureOf(client.echo(1))).toMatchObject({ code: 'PERMISSION_DENIED', message: 'Name a tenant.' })
})

test("a Python client's middleware adds metadata and sees the end, and its statistics count the calls", async () => {
  const [server, { check }] = await Promise.all([localServer(), pythonClient()])
  server.add(subject, createHandlers())
  expect(await check('through_middleware', server.address)).toEqual({
    seen: [
      ['subject/context', { tenant: 'acme' }],
      ['subject/fail', 'NOT_FOUND'],
      ['subject/double', {}],
    ],
    counts: [1, 3, 1],
  })
})

test('a balancing client avoids a Python server that is not serving, or not serving that service', async () => {
  const [first, second] = [await operatedPair(), await operatedPair()]
  const pids = [await first.operated.pid(), await second.operated.pid()]
  await first.operated.setServing({ serving: false })
  const balanced = (await dial([first.python.address, second.python.address])).client(operated)
  const reached = async () => [...new Set(await Promise.all(range(4).map(() => balanced.pid())))].sort()
  await expect.poll(reached).toEqual([pids[1]])
  await first.operated.setServing({ serving: true })
  await expect.poll(reached).toEqual(pids.toSorted())
  await second.operated.setServing({ serving: false, service: 'operated' })
  await expect.poll(reached).toEqual([pids[0]])
})

test('a watcher gets the calls, errors and latency of each method, and does not hold up a close', async () => {
  const { client, control, connection } = await pythonPair({ monitor: true }, { reconnect: false })
  const samples = connection.client(monitor).watch({ intervalMs: 100 })[Symbol.asyncIterator]()
  await samples.next()
  await failureOf(client.fail('NOT_FOUND'))
  let row
  for (let tries = 0; row === undefined && tries < 1000; tries++) [row] = (await samples.next()).value.methods
  const latencyUs = { median: row.latencyUs.max, p99: row.latencyUs.max, max: expect.any(Number) }
  expect(row).toEqual({ name: 'subject/fail', calls: 1, errors: { NOT_FOUND: 1 }, latencyUs })
  await control.close(600)
  const { error } = await drain({ [Symbol.asyncIterator]: () => samples })
  expect(error).toMatchObject({ code: 'UNAVAILABLE', message: 'The server is closing.' })
})

test('an overloaded Python server sheds calls that it could not finish in time, and counts them', async () => {
  const { operated } = await operatedPair({ threads: 1 })
  const codes = []
  const work = () => operated.work(40, { timeoutMs: 200 }).catch((error) => codes.push(error.code))
  const calls = []
  for (let round = 0; round < 3000 && !codes.includes('RESOURCE_EXHAUSTED'); round++) {
    calls.push(work())
    await sleep(10)
  }
  await Promise.all(calls)
  expect(codes).toContain('RESOURCE_EXHAUSTED')
  expect((await operated.stats()).shed_calls).toBeGreaterThan(0)
})

test('calls of several connections share a batch, in which an error fails one call alone', async () => {
  const { address } = await startPython()
  const clients = [(await dial(address)).client(operated), (await dial(address)).client(operated)]
  const results = [1, 2, -1, 4].map((number, index) => clients[index % 2].batch(number).catch((error) => error.code))
  expect(await Promise.all(results)).toEqual([[1, 4], [2, 4], 'OUT_OF_RANGE', [4, 4]])
  expect(await clients[0].stats()).toMatchObject({ batches: 1, batched_calls: 4, connections: 2, failed_calls: 1 })
})
