import { method, service, stream, value } from 'rdma-rpc'
import { describe, expect, test } from 'vitest'
import {
  collect,
  deferred,
  dial,
  drain,
  failureOf,
  localPair,
  pattern,
  range,
  sameBytes,
  scaled,
  useServer,
} from '../../support/index.js'
import setUpFeed, { feed } from './feed.fixture.js'

const shared = useServer(new URL('./feed.fixture.js', import.meta.url), { service: feed })

const items = [undefined, null, 0, '', new Map([[1n, new Date(2)]]), Float32Array.of(3)]

describe('a server stream', () => {
  test.each([[[]], [items]])('delivers %o and ends', async (sent) => {
    expect(await collect(shared.client.list(sent))).toStrictEqual(sent)
  })

  test('delivers many windows of small items in order, by batches', async () => {
    const count = scaled(100_000, 20_000)
    const batches = await collect(shared.client.ticks(count).batches())
    const ticks = batches.flat()
    expect([ticks.length, ticks.findIndex(({ index }, position) => index !== position)]).toEqual([count, -1])
    expect(batches.length).toBeLessThan(count / 4)
    expect(batches.some((batch) => batch.length === 0)).toBe(false)
  })

  test('starts before it is read', async () => {
    const before = (await shared.server.stats()).calls
    const unread = shared.client.list([1])
    await expect.poll(shared.server.stats).toMatchObject({ calls: before + 1, activeCalls: 0 })
    expect(await collect(unread)).toEqual([1])
  })

  test('delivers the items that came before an error, then the error, at every further read', async () => {
    const failing = shared.client.failAfter(3)
    await expect.poll(() => shared.connection.stats().activeCalls).toBe(0)
    expect(await drain(failing)).toMatchObject({ items: [0, 1, 2], error: { code: 'DATA_LOSS' } })
    expect(await drain(failing)).toMatchObject({ items: [], error: { code: 'DATA_LOSS' } })
    const batched = await drain(shared.client.failAfter(3).batches())
    expect([batched.items.flat(), batched.error.code]).toEqual([[0, 1, 2], 'DATA_LOSS'])
  })

  test('that fails unread leaves no unhandled rejection', async () => {
    const before = shared.connection.stats().failedCalls
    shared.client.failAfter(0)
    shared.client.list(Symbol())
    await expect.poll(() => shared.connection.stats().failedCalls).toBe(before + 2)
  })

  test('answers concurrent reads in order', async () => {
    const iterator = shared.client.list([1, 2])[Symbol.asyncIterator]()
    const steps = await Promise.all(range(4).map(() => iterator.next()))
    expect(steps.map((step) => (step.done ? 'done' : step.value))).toEqual([1, 2, 'done', 'done'])
  })

  test('that was left early does not look complete to a second loop', async () => {
    const left = shared.client.list([1, 2, 3])
    await expect.poll(() => shared.connection.stats().activeCalls).toBe(0)
    for await (const _ of left) break
    expect(await drain(left)).toMatchObject({ items: [], error: { code: 'CANCELLED' } })
  })

  test('fails if its handler returns no iterable', async () => {
    const { error } = await drain(shared.client.list('text'))
    expect(error).toMatchObject({ code: 'INTERNAL', message: expect.stringContaining('iterable') })
  })
})

describe('a client stream', () => {
  test.each([[[]], [items]])('delivers %o and ends', async (sent) => {
    expect(await shared.client.gather(sent)).toStrictEqual(sent)
  })

  test('gets its result and closes its source if the handler stops reading', async () => {
    const closed = deferred()
    function* endless() {
      try {
        for (;;) yield 'x'.repeat(1000)
      } finally {
        closed.resolve()
      }
    }
    expect(await shared.client.first(endless())).toHaveLength(1000)
    await closed.promise
  })

  test('fails with what its source throws, and the handler gets the items and then an error', async () => {
    const cause = new Error('The file is gone.')
    function* failing() {
      yield* [1, 2]
      throw cause
    }
    expect(await failureOf(shared.client.gather(failing()))).toMatchObject({
      cause,
      message: expect.stringContaining(cause.message),
    })
    await expect.poll(async () => (await shared.server.inputs()).at(-1)).toEqual({ items: [1, 2], code: 'CANCELLED' })
  })

  test('ends at an item that cannot travel', async () => {
    const error = await failureOf(shared.client.gather([3, { bad() {} }, 4]))
    expect(error).toMatchObject({
      code: 'INVALID_ARGUMENT',
      message: expect.stringMatching(/feed\/gather.*value\.bad/),
    })
    await expect.poll(async () => (await shared.server.inputs()).at(-1)).toEqual({ items: [3], code: 'CANCELLED' })
  })

  test.each(['text', 7, undefined, {}])('refuses %o as its source', async (source) => {
    await expect(shared.client.gather(source)).rejects.toThrow(/feed\/gather is streamed.*iterable/)
  })
})

describe('a two-way stream', () => {
  test('answers each item before the next is sent', async () => {
    let answered = deferred()
    async function* questions() {
      for (const index of range(5)) {
        yield index
        await answered.promise
        answered = deferred()
      }
    }
    const answers = []
    for await (const answer of shared.client.echo(questions())) answered.resolve(answers.push(answer))
    expect(answers).toEqual(range(5))
  })

  test('keeps the order of items that are larger than its window, and of small ones between them', async () => {
    const sent = [1, 600_000, 0, 70_000, 300_000, 2].map((length) => pattern(length, length))
    const back = await collect(shared.client.echo(sent))
    expect(back.map((item, index) => sameBytes(item, sent[index]))).toEqual(sent.map(() => true))
  })

  test('can be the source of another', async () => {
    const { client } = shared
    expect(await client.gather(client.echo(client.list(range(100))))).toEqual(range(100))
  })
})

test('a handler that disposes of its input still answers', async () => {
  const tidy = service('tidy', { run: method(stream(value()), value()) })
  const run = async (input) => {
    await input[Symbol.asyncDispose]()
    return 'result'
  }
  expect(await (await localPair(tidy, { run })).client.run([1, 2])).toBe('result')
})

describe("a server's calls to its client", () => {
  test('can be of every kind, while the call that makes them runs', async () => {
    const connection = await dial(shared.server.address)
    const probes = setUpFeed(() => connection)
    expect(await connection.client(feed).askBack('x')).toEqual(['x', ['x'], ['x'], ['x'], ['welcome', 'x', 'goodbye']])
    expect(probes.notes()).toEqual(['x'])
  })

  test('fail if the client has not added the service', async () => {
    const asking = service('asking', { ask: method(value(), value()) })
    const { client } = await localPair(asking, {
      ask: (_, { peer }) => failureOf(peer.client(feed).ping()).then(({ code }) => code),
    })
    expect(await client.ask()).toBe('UNIMPLEMENTED')
  })
})
