import cluster from 'node:cluster'
import { availableParallelism, totalmem } from 'node:os'
import { setImmediate, setTimeout } from 'node:timers/promises'
import { bytes, channel, createServer, method, oneway, service, stream, value } from 'rdma-rpc'
import { describe, expect, onTestFinished, test, vi } from 'vitest'
import { collect, deferred, dial, failureOf, localPair, range, startServer } from '../../support/index.js'
import { nextEvent } from '../endpoints/endpoints.fixture.js'
import { hoard } from './hoard.fixture.js'

const KiB = 1024
const budget = 1024 * KiB
const refusal = { code: 'RESOURCE_EXHAUSTED', message: expect.stringContaining('maxMemoryBytes') }

const store = service('store', {
  hold: method(bytes(), value()),
  echo: method(bytes(), bytes()),
  note: oneway(bytes()),
  sum: method(stream(bytes()), value()),
  ignore: channel(bytes(), value()),
})

async function setUp(server) {
  const gate = deferred()
  let handlers = 0
  const hold = () => {
    handlers++
    return gate.promise
  }
  const sum = async (items) => (await collect(items)).reduce((total, item) => total + item.length, 0)
  const pair = await localPair(
    store,
    { hold, echo: (data) => data, note: hold, sum, ignore: hold },
    { server: { maxMemoryBytes: budget, maxMessageBytes: 8 * budget, ...server } },
  )
  const held = () => pair.server.stats().memoryBytes
  const another = async () => (await dial(pair.server.address)).client(store)
  /** Sends inputs to handlers that wait, until one is refused. */
  async function fill(size) {
    const calls = range(Math.ceil((2 * budget) / size)).map(() => pair.client.hold(new Uint8Array(size)))
    const settled = Promise.allSettled(calls)
    return { error: await failureOf(Promise.all(calls)), settled }
  }
  return { ...pair, gate, held, another, fill, handlers: () => handlers }
}

describe.each([4 * KiB, 300 * KiB])('inputs of %i bytes', (size) => {
  test('are refused past the budget, to the connection that holds it and not to another', async () => {
    const { fill, held, another, gate, client } = await setUp()
    const modest = await another()
    const { error, settled } = await fill(size)
    expect(error).toMatchObject(refusal)
    expect(await modest.echo(Uint8Array.of(1))).toEqual(Uint8Array.of(1))
    expect(held()).toBeLessThan(1.5 * budget)
    gate.resolve()
    await settled
    await expect.poll(held).toBe(0)
    await client.hold(new Uint8Array(size))
  })
})

test('a cancelled call counts until its handler has finished, also once its connection has ended', async () => {
  const { client, connection, held, gate, handlers } = await setUp()
  const call = failureOf(client.hold(new Uint8Array(100 * KiB)))
  await expect.poll(handlers).toBe(1)
  await connection.close({ graceMs: 0 })
  await call
  expect(held()).toBeGreaterThan(100 * KiB)
  gate.resolve()
  await expect.poll(held).toBe(0)
})

test('one message gets through however small the budget, and back', async () => {
  const { client, held } = await setUp({ maxMemoryBytes: 1 })
  expect(await client.echo(new Uint8Array(budget))).toHaveLength(budget)
  await expect.poll(held).toBe(0)
})

test('a reply that waits to be sent is held once, as the budget counts it', async () => {
  const made = deferred()
  const echo = () => {
    const reply = new Uint8Array(48 * budget)
    made.resolve(new WeakRef(reply))
    return reply
  }
  const { client, server } = await localPair(service('store', { echo: store.methods.echo }), { echo })
  client.echo(new Uint8Array(1)).catch(() => {})
  const reply = await made.promise
  await setImmediate()
  globalThis.gc()
  expect([server.stats().activeCalls, reply.deref() === undefined]).toEqual([1, true])
})

test('a stream that is read goes on past the budget, without ever being far ahead', async () => {
  const { client, fill, held } = await setUp({ streamWindowBytes: 8 * KiB })
  const full = deferred()
  const summing = client.sum(
    (async function* () {
      await full.promise
      for (const _ of range(100)) yield new Uint8Array(KiB)
    })(),
  )
  await fill(4 * KiB)
  const before = held()
  full.resolve()
  expect(await summing).toBe(100 * KiB)
  expect(before).toBeGreaterThanOrEqual(budget)
})

test('items that nobody reads count, and end their streams well past the budget', async () => {
  const { client, held, gate, another } = await setUp()
  const channels = await Promise.all(range(12).map(() => client.ignore()))
  const endings = channels.map((messages) => collect(messages).catch((error) => error))
  for (const messages of channels) while (messages.trySend(new Uint8Array(2 * KiB)));
  for (const messages of channels) for (const _ of range(120)) messages.send(new Uint8Array(2 * KiB))
  expect(await Promise.race(endings)).toMatchObject(refusal)
  expect(held()).toBeLessThan(1.5 * budget)
  await (await another()).echo(Uint8Array.of(1))
  gate.resolve()
  await expect.poll(held).toBe(0)
})

test('one-way messages wait for credit past the budget, and go on once there is room', async () => {
  const [gate, seen] = [deferred(), []]
  // The first handler never finishes, so only the budget can reopen the window.
  const note = (data) => (seen.push(data[0]) === 1 ? new Promise(() => {}) : undefined)
  const { client, server } = await localPair(
    service('store', { hold: store.methods.hold, note: store.methods.note }),
    { hold: () => gate.promise, note },
    { server: { maxMemoryBytes: budget } },
  )
  const holding = client.hold(new Uint8Array(2 * budget))
  await expect.poll(() => server.stats().memoryBytes).toBeGreaterThan(2 * budget)
  const sent = Promise.all(range(200).map((index) => client.note(new Uint8Array(2 * KiB).fill(index))))
  sent.catch(() => {})
  await expect.poll(() => seen.length).toBe(127)
  await setTimeout(50)
  expect(seen).toHaveLength(127)
  gate.resolve()
  await Promise.all([holding, sent])
  await expect.poll(() => seen).toEqual(range(200))
  expect(server.logs).toEqual([])
})

test('as a last resort, one-way messages cost the largest holder its connection', async () => {
  const { server, client, connection, another, handlers, held } = await setUp({ maxMessageBytes: 16 * KiB })
  const ended = nextEvent(connection, 'disconnect')
  await Promise.all(range(1000).map(() => client.note(new Uint8Array(1))))
  await expect.poll(handlers).toBe(1000)
  expect([held() > 1.25 * budget, server.logs]).toEqual([true, []])
  const other = await another()
  await Promise.all(range(5).map(() => other.note(new Uint8Array(15 * KiB))))
  await ended
  expect(server.logs[0]).toMatchObject({ error: refusal.message, message: expect.stringContaining('holds most') })
})

test('one-way handlers that outlive their connections cannot pile up', async () => {
  const { server, held, gate } = await setUp({ maxMessageBytes: 64 * KiB })
  for (const _ of range(12)) {
    const connection = await dial(server.address)
    await Promise.allSettled(range(25).map(() => connection.client(store).note(new Uint8Array(10 * KiB))))
    await connection.close()
  }
  expect(held()).toBeGreaterThan(budget)
  expect(held()).toBeLessThan(1.6 * budget)
  expect(server.logs).toContainEqual(expect.objectContaining({ error: refusal.message }))
  gate.resolve()
  await expect.poll(held).toBe(0)
})

test("inputs that would fill V8's heap once decoded are refused within the default budget", async () => {
  const ownProcess = { execArgv: ['--max-old-space-size=128'] }
  const server = await startServer(new URL('./hoard.fixture.js', import.meta.url), { ownProcess })
  const client = (await dial(server.address)).client(hoard)
  const objects = range(20_000).map(() => [{}])
  let error
  for (let count = 0; count < 200 && error === undefined; count++) {
    client.hold(objects).catch((thrown) => (error = thrown))
    await server.stats()
  }
  expect(error).toMatchObject(refusal)
  expect(await (await dial(server.address)).client(hoard).count()).toBeGreaterThan(5)
})

test("the default budget is a quarter of the machine or container, and a cluster's worker takes a share", () => {
  const budgetOf = (options) => createServer(options).stats().maxMemoryBytes
  expect(budgetOf()).toBeLessThanOrEqual(Math.ceil(totalmem() / 4))
  onTestFinished(() => vi.restoreAllMocks())
  vi.spyOn(process, 'constrainedMemory').mockReturnValue(128 * budget)
  expect(budgetOf()).toBe(32 * budget)
  vi.spyOn(cluster, 'isWorker', 'get').mockReturnValue(true)
  expect(budgetOf()).toBe(Math.ceil((32 * budget) / availableParallelism()))
  expect(budgetOf({ maxMemoryBytes: Infinity })).toBe(Infinity)
  expect(() => budgetOf({ maxMemoryBytes: 0 })).toThrow(/maxMemoryBytes must be a whole number/)
})
