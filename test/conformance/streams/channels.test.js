import { channel, oneway, RpcError, service, value } from 'rdma-rpc'
import { describe, expect, test } from 'vitest'
import { z } from 'zod'
import {
  collect,
  deferred,
  dial,
  drain,
  failureOf,
  localPair,
  range,
  startServer,
  useServer,
} from '../../support/index.js'
import { feed } from './feed.fixture.js'

const fixture = new URL('./feed.fixture.js', import.meta.url)
const shared = useServer(fixture, { service: feed })

const line = service('line', { open: channel(value(), value()) })
const filler = 'x'.repeat(600)

/** Both ends of a channel whose windows hold two fillers. The handler settles as `handler` does. */
async function openBothEnds() {
  const [opened, handler] = [deferred(), deferred()]
  const open = (messages) => {
    opened.resolve(messages)
    return handler.promise
  }
  const { client, server } = await localPair(line, { open }, { both: { streamWindowBytes: 1024 } })
  return { caller: await client.open(), callee: await opened.promise, handler, server }
}

describe('a channel', () => {
  test('carries messages pushed by either end, and ends with its handler', async () => {
    const chat = await shared.client.chat()
    await chat.send('hello')
    await chat.end()
    expect(await collect(chat)).toEqual(['welcome', 'hello', 'goodbye'])
  })

  test('keeps the order of concurrent sends of any size, and ends after them', async () => {
    const chat = await shared.client.chat()
    const sent = range(60).map((index) => ({ index, data: new Uint8Array(index % 10 === 3 ? 200_000 : index) }))
    const [back] = await Promise.all([collect(chat), ...sent.map((message) => chat.send(message)), chat.end()])
    expect(back.slice(1, -1).map(({ index }) => index)).toEqual(range(60))
  })

  test('fails to open if its handler throws at once', async () => {
    const open = () => {
      throw new RpcError('PERMISSION_DENIED', 'Not you.')
    }
    await expect((await localPair(line, { open })).client.open()).rejects.toMatchObject({ code: 'PERMISSION_DENIED' })
  })

  test.each(['resolve', 'reject'])(
    "delivers its handler's queued messages before it hears the handler %s",
    async (settle) => {
      const { caller, callee, handler } = await openBothEnds()
      for (const index of range(10)) callee.send([index, filler])
      handler[settle](new RpcError('ABORTED', 'It failed.'))
      const { items, error } = await drain(caller)
      expect([items.map(([index]) => index), error?.code]).toEqual([
        range(10),
        settle === 'reject' ? 'ABORTED' : undefined,
      ])
      await expect(caller.send('late')).rejects.toBeInstanceOf(RpcError)
      await expect(callee.send('late')).rejects.toBeInstanceOf(RpcError)
      expect([caller.trySend('late'), callee.trySend('late')]).toEqual([false, false])
    },
  )

  test("stops its caller's sends once the handler leaves its loop, and stays open the other way", async () => {
    const { caller, callee, handler } = await openBothEnds()
    const sends = Promise.allSettled(range(10).map(() => caller.send(filler)))
    for await (const _ of callee) break
    expect((await sends).at(-1).reason).toMatchObject({
      code: 'FAILED_PRECONDITION',
      message: expect.stringContaining('stopped reading'),
    })
    await callee.send('still here')
    handler.resolve()
    expect(await collect(caller)).toEqual(['still here'])
  })
})

describe('a handler that has ended its direction', () => {
  const failure = new RpcError('DATA_LOSS', 'The disk is full.')

  async function setUp() {
    const ends = await openBothEnds()
    await Promise.all([ends.callee.send('ready'), ends.callee.end()])
    return ends
  }

  test("fails its caller's loop, if that comes last", async () => {
    const { caller, callee, handler } = await openBothEnds()
    await caller.end()
    const reading = drain(caller)
    await Promise.all([callee.send('ready'), callee.end()])
    handler.reject(failure)
    expect(await reading).toMatchObject({ items: ['ready'], error: { code: 'DATA_LOSS' } })
  })

  test.each([
    ['reject', 'DATA_LOSS'],
    ['resolve', undefined],
  ])("is awaited by its caller's end(), if that comes last (%s)", async (settle, code) => {
    const { caller, callee, handler } = await setUp()
    expect(await collect(caller)).toEqual(['ready'])
    await caller.send('row')
    const ending = caller.end().catch((error) => error.code)
    expect(await collect(callee)).toEqual(['row'])
    expect(await Promise.race([ending, 'pending'])).toBe('pending')
    handler[settle](failure)
    expect(await ending).toBe(code)
  })

  test('fails an end() that comes after its failure, in place of the error for lost messages', async () => {
    const { caller, handler } = await setUp()
    await collect(caller)
    const sends = Promise.allSettled(range(5).map(() => caller.send(filler)))
    handler.reject(failure)
    await sends
    await expect(caller.end()).rejects.toMatchObject({ code: 'DATA_LOSS' })
  })

  test('is not awaited by a caller that has cancelled', async () => {
    const { caller } = await setUp()
    await collect(caller)
    caller.cancel()
    await expect(caller.end()).resolves.toBeUndefined()
  })
})

describe.each([
  ['caller', 'callee'],
  ['callee', 'caller'],
])("a channel's %s", (sending, receiving) => {
  async function setUp() {
    const ends = await openBothEnds()
    return { sender: ends[sending], receiver: ends[receiving], ...ends }
  }

  test('waits in send, and is refused by trySend, while the peer is behind', async () => {
    const { sender, receiver } = await setUp()
    expect(range(3).map((index) => sender.trySend([index, filler]))).toEqual([true, true, false])
    let hasLeft = false
    const waiting = sender.send([3, filler]).then(() => {
      hasLeft = true
    })
    await receiver.send('a round trip')
    await sender[Symbol.asyncIterator]().next()
    expect(hasLeft).toBe(false)
    const [received] = await Promise.all([collect(receiver), waiting, sender.end()])
    expect(received.map(([index]) => index)).toEqual([0, 1, 3])
  })

  test('cannot send after its end, but still receives', async () => {
    const { sender, receiver, handler } = await setUp()
    await Promise.all([sender.end(), sender.end()])
    await expect(sender.send(1)).rejects.toMatchObject({
      code: 'FAILED_PRECONDITION',
      message: expect.stringContaining('after its end'),
    })
    expect(() => sender.trySend(1)).toThrow(/after its end/)
    expect(await collect(receiver)).toEqual([])
    const replying = Promise.all([receiver.send('reply'), receiver.end()])
    const reading = collect(sender)
    if (sending === 'callee') await reading
    handler.resolve()
    await replying
    expect(await reading).toEqual(['reply'])
  })

  test('ends the channel with a message that cannot travel', async () => {
    const { sender, receiver } = await setUp()
    await sender.send('fine')
    await expect(sender.send({ bad: Symbol() })).rejects.toThrow(/value\.bad/)
    expect(await drain(receiver)).toMatchObject({ items: ['fine'], error: expect.any(RpcError) })
    expect((await drain(sender)).error.message).toContain('value.bad')
  })

  test('is not brought down by sends that it did not await, when the peer cancels', async () => {
    const { sender, receiver } = await setUp()
    for (const _ of range(5)) sender.send(filler)
    const last = failureOf(sender.send(filler))
    receiver.cancel()
    expect((await last).code).toBe('CANCELLED')
    sender.send('after the cancellation')
    expect((await drain(sender)).error.code).toBe('CANCELLED')
  })

  test('learns from end() that its queued messages were lost', async () => {
    const { sender, receiver } = await setUp()
    for (const _ of range(5)) sender.send(filler)
    const ending = failureOf(sender.end())
    receiver.cancel()
    expect((await ending).code).toBe('CANCELLED')
  })
})

describe('one-way messages', () => {
  test('arrive once and in order, whatever their size and options', async () => {
    const server = await startServer(fixture)
    const client = (await dial(server.address)).client(feed)
    const padding = (index) => new Uint8Array(index % 20 === 5 ? 300_000 : 0)
    await Promise.all(
      range(60).map((index) => client.note({ index, padding: padding(index) }, index % 3 ? undefined : {})),
    )
    await expect.poll(server.stats).toMatchObject({ calls: 60, activeCalls: 0 })
    expect((await server.notes()).map(({ index }) => index)).toEqual(range(60))
  })

  test('that were queued are delivered by a graceful close', async () => {
    const server = await startServer(fixture)
    const connection = await dial(server.address)
    const client = connection.client(feed)
    const sent = Promise.all(range(100).map((index) => client.note([index, 'x'.repeat(10_000)])))
    await connection.close({ graceMs: 600_000 })
    await sent
    await expect.poll(server.stats).toMatchObject({ calls: 100, failedCalls: 0 })
  })

  test.each([
    [600_000, 'finished'],
    [Infinity, 'finished'],
    [0, 'CANCELLED'],
  ])("outlive their connection, until the server's grace of %d ms is over", async (graceMs, outcome) => {
    const work = deferred()
    const outcomes = []
    const write = async (_, { signal }) => {
      signal.addEventListener('abort', () => work.resolve(signal.reason.code))
      outcomes.push(await work.promise)
    }
    const { client, connection, server } = await localPair(service('log', { write: oneway(value()) }), { write })
    await client.write()
    await connection.close({ graceMs: 600_000 })
    await expect.poll(() => server.stats()).toMatchObject({ connections: 0, activeCalls: 1 })
    if (graceMs > 0) setTimeout(work.resolve, 50, 'finished')
    await server.close({ graceMs })
    expect([outcomes, server.stats().activeCalls]).toEqual([[outcome], 0])
  })

  test('are refused at the sender if they cannot travel', async () => {
    await expect(shared.client.note([Symbol()])).rejects.toThrow(/feed\/note.*value\[0\]/)
  })

  test('that are invalid, or whose handler throws, are logged, and later ones arrive', async () => {
    const seen = []
    const log = service('log', { write: oneway(z.string()) })
    const write = (text) => (text === 'throw' ? Promise.reject(new Error('The disk is full.')) : void seen.push(text))
    const { client, server } = await localPair(log, { write })
    for (const message of [1, 'throw', 'fine']) await client.write(message)
    await expect.poll(() => [seen, server.logs.length]).toEqual([['fine'], 2])
    expect(server.logs).toMatchObject([{ error: expect.stringContaining('invalid') }, { error: 'The disk is full.' }])
  })
})
