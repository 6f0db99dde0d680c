import { bytes, channel, service } from 'rdma-rpc'
import { describe, expect, test } from 'vitest'
import {
  collect,
  deferred,
  dial,
  drain,
  failureOf,
  localPair,
  range,
  retainedBytes,
  scaled,
  startServer,
} from '../../support/index.js'
import { feed } from './feed.fixture.js'

const KiB = 1024
const MiB = 1024 * KiB
const windowBytes = 256 * KiB
const itemBytes = 16 * KiB
const itemsInWindow = windowBytes / itemBytes

async function setUp(options) {
  const server = await startServer(new URL('./feed.fixture.js', import.meta.url), { options })
  const connection = await dial(server.address, options)
  return { server, connection, client: connection.client(feed) }
}

/** Other calls go on meanwhile, and a producer that nothing held back would run ahead. */
async function roundTrips(client, count = 10) {
  for (const index of range(count)) expect(await client.ping(index)).toBe(index)
}

function endlessSource(length = itemBytes) {
  const source = {
    produced: 0,
    *[Symbol.iterator]() {
      for (;;) {
        source.produced++
        yield new Uint8Array(length)
      }
    },
  }
  return source
}

describe('an endless producer', () => {
  test('on the server stops one window ahead of its consumer, and goes on when that does', async () => {
    const { server, client } = await setUp()
    const items = client.endless(itemBytes)[Symbol.asyncIterator]()
    await expect.poll(server.counts).toMatchObject({ produced: itemsInWindow })
    await roundTrips(client)
    expect(await server.counts()).toMatchObject({ produced: itemsInWindow })
    for (const _ of range(3 * itemsInWindow)) await items.next()
    await roundTrips(client)
    expect((await server.counts()).produced).toBeLessThanOrEqual(4 * itemsInWindow)
  })

  test.each([1, 4 * itemsInWindow])(
    "on the server stops after the %i items of its call's own window",
    async (count) => {
      const { server, client } = await setUp()
      const items = client.endless(itemBytes, { streamWindowBytes: count * itemBytes })[Symbol.asyncIterator]()
      await expect.poll(server.counts).toMatchObject({ produced: count })
      await roundTrips(client)
      expect(await server.counts()).toMatchObject({ produced: count })
      for (const _ of range(2 * count)) await items.next()
    },
  )

  test('on the client stops one window ahead of a handler that does not read', async () => {
    const { server, client } = await setUp()
    const source = endlessSource()
    const call = client.ignore(source)
    await expect.poll(() => source.produced).toBe(itemsInWindow)
    await roundTrips(client)
    expect(source.produced).toBe(itemsInWindow)
    await server.resume()
    await call
  })

  test('of empty items is stopped too', async () => {
    const { server, client } = await setUp({ streamWindowBytes: KiB })
    client.endless(0)
    await roundTrips(client)
    expect((await server.counts()).produced).toBeLessThan(KiB)
  })

  test('lets its event loop turn, however large a window its peer offers', async () => {
    const { client } = await setUp({ streamWindowBytes: 512 * MiB })
    const source = endlessSource(0)
    client.ignore(source).catch(() => {})
    expect(source.produced).toBeLessThanOrEqual(16 * 1024)
    await expect.poll(() => source.produced).toBeGreaterThan(16 * 1024)
  })

  test('leaves memory flat on both ends, whether its consumer stalls or reads', async () => {
    const { server, client } = await setUp()
    const items = client.endless(itemBytes)[Symbol.asyncIterator]()
    client.ignore(endlessSource()).catch(() => {})
    const measure = async () => [await retainedBytes(), await server.memory()]
    await roundTrips(client)
    const before = await measure()
    await roundTrips(client, scaled(500))
    const stalled = await measure()
    for (const _ of range(scaled(64, 16) * (MiB / itemBytes))) await items.next()
    const afterReading = await measure()
    for (const end of [0, 1]) expect(Math.max(stalled[end], afterReading[end]) - before[end]).toBeLessThan(4 * MiB)
  })
})

test('stalled streams in both directions block no other stream or call', async () => {
  const { client } = await setUp()
  for (const length of [itemBytes, 2 * windowBytes]) {
    for (const _ of range(6)) {
      client.endless(length)
      client.ignore(endlessSource(length)).catch(() => {})
    }
  }
  const sent = range(40).map(() => new Uint8Array(itemBytes))
  expect(await collect(client.echo(sent))).toHaveLength(sent.length)
  await roundTrips(client)
})

test("one-way messages are held back by their handlers' progress, and block no call", async () => {
  const { server, client } = await setUp()
  let queued = 0
  const sending = (async () => {
    for (; queued < 3 * itemsInWindow; queued++) await client.slowNote(new Uint8Array(itemBytes))
  })()
  await expect.poll(server.counts).toMatchObject({ slowNotes: itemsInWindow })
  await roundTrips(client)
  expect(queued).toBe(itemsInWindow)
  await server.resume()
  await sending
  await expect.poll(server.counts).toMatchObject({ slowNotes: 3 * itemsInWindow })
})

describe('one-way messages that are taken back while they wait', () => {
  async function stalled() {
    const { client, connection } = await setUp({ maxQueuedBytes: MiB })
    await client.slowNote(new Uint8Array(windowBytes))
    const takeBack = async (length) => {
      const controller = new AbortController()
      const sending = failureOf(client.slowNote(new Uint8Array(length), { signal: controller.signal }))
      controller.abort()
      expect((await sending).code).toBe('CANCELLED')
    }
    return { client, connection, takeBack }
  }

  test.each([false, true])('leave room for other calls (behind one that still waits: %s)', async (isBehind) => {
    const { client, takeBack } = await stalled()
    if (isBehind) client.slowNote(new Uint8Array(1)).catch(() => {})
    for (const _ of range(8)) await takeBack(MiB / 2)
    await roundTrips(client)
  })

  test('do not hold up a graceful close', async () => {
    const { connection, takeBack } = await stalled()
    await takeBack(1)
    await connection.close({ graceMs: Infinity })
    expect(connection.stats()).toMatchObject({ connections: 0, activeCalls: 0 })
  })
})

describe("a connection's bound", () => {
  const refusal = { code: 'RESOURCE_EXHAUSTED', message: expect.stringContaining('maxBufferedBytes') }

  test('refuses a stream that it has no window for, until another has ended', async () => {
    const { client } = await setUp({ maxBufferedBytes: 2 * windowBytes })
    const outputs = range(2).map(() => client.endless(itemBytes))
    expect(await failureOf(collect(client.list([1])))).toMatchObject(refusal)
    outputs[0].cancel()
    expect(await collect(client.list([1]))).toEqual([1])

    const controller = new AbortController()
    for (const _ of range(2)) client.ignore([], { signal: controller.signal }).catch(() => {})
    expect(await failureOf(client.gather([1]))).toMatchObject(refusal)
    controller.abort()
    expect(await client.gather([1])).toEqual([1])
  })

  test('ends a stream whose unread item would pass it, but not one that is being read', async () => {
    const { client, connection } = await setUp({ maxBufferedBytes: 2 * windowBytes })
    const unread = client.endless(MiB)
    await expect.poll(() => connection.stats().failedCalls).toBe(1)
    expect(await failureOf(collect(unread))).toMatchObject(refusal)
    expect((await client.endless(MiB)[Symbol.asyncIterator]().next()).value.length).toBe(MiB)
  })

  test('on unsent bytes ends a channel whose sends are never awaited', async () => {
    const line = service('line', { open: channel(bytes(), bytes()) })
    const { client } = await localPair(
      line,
      { open: () => new Promise(() => {}) },
      { connect: { maxQueuedBytes: MiB } },
    )
    const messages = await client.open()
    for (const _ of range(200)) messages.send(new Uint8Array(itemBytes))
    expect((await drain(messages)).error).toMatchObject({
      code: 'RESOURCE_EXHAUSTED',
      message: expect.stringContaining('maxQueuedBytes'),
    })
  })
})

test.each(['caller', 'handler'])('a %s that ignores its window loses the connection', async (cheat) => {
  const line = service('line', { open: channel(bytes(), bytes()) })
  const opened = deferred()
  const open = (messages) => new Promise(() => opened.resolve(messages))
  const { client, server } = await localPair(
    line,
    { open },
    { both: { streamWindowBytes: KiB }, connect: { reconnect: false } },
  )
  const ends = [await client.open(), await opened.promise]
  const [sender, receiver] = cheat === 'caller' ? ends : ends.toReversed()
  // The public API cannot break the protocol, so this one test reaches inside.
  sender.sender.window.credit = Infinity
  for (const _ of range(5)) sender.trySend(new Uint8Array(600))
  await expect.poll(() => server.stats().connections).toBe(0)
  const { items, error } = await drain(receiver)
  expect([items.length, error.message]).toEqual([2, expect.stringContaining('more than the window')])
})
