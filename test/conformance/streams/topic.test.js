import { method, service, stream, topic, value } from 'rdma-rpc'
import { describe, expect, test } from 'vitest'
import { collect, deferred, dial, drain, localPair, range, scaled, startServer } from '../../support/index.js'
import { news, streamWindowBytes } from './topic.fixture.js'

const total = scaled(60, 20)
const capacity = 4
/** What a subscriber that never reads has been sent. */
const inWindow = [0, 1]

/** The first subscriber has the policy, and does not read. The others wait, and read all that comes. */
async function setUp(policy, others) {
  const server = await startServer(new URL('./topic.fixture.js', import.meta.url))
  const client = (await dial(server.address, { streamWindowBytes })).client(news)
  const stalled = client.subscribe({ capacity, ...policy })
  const reading = Promise.all(range(others).map(() => collect(client.subscribe({ onLag: 'wait', capacity }))))
  await expect.poll(async () => (await server.state()).dropped.length).toBe(others + 1)
  return { server, stalled, reading }
}

describe('one stalled subscriber among 100', () => {
  test.each([
    [{ onLag: 'drop-oldest' }, range(total).slice(-capacity), undefined],
    // Each key keeps its place in the queue, and gets its latest message.
    [{ onLag: 'conflate', keys: 2 }, [total - 2, total - 1], undefined],
    [{ onLag: 'disconnect' }, [2, 3, 4, 5], 'RESOURCE_EXHAUSTED'],
  ])('delays nobody with %o', async (policy, kept, code) => {
    const { server, stalled, reading } = await setUp(policy, 99)
    await server.publish(total)
    await server.closeTopic()
    expect(await reading).toEqual(range(99).map(() => range(total)))

    const { items, error } = await drain(stalled)
    expect([items, error?.code]).toEqual([[...inWindow, ...kept], code])
    const dropped = [code === undefined ? total - items.length : 1, ...range(99).map(() => 0)]
    expect(await server.state()).toEqual({ published: total, encodings: total, dropped })
  })

  test("holds up the publisher with 'wait', and loses nothing", async () => {
    const { server, stalled, reading } = await setUp({ onLag: 'wait' }, 99)
    const publishing = server.publish(total)
    await expect.poll(server.state).toMatchObject({ published: inWindow.length + capacity })
    const caughtUp = collect(stalled)
    await publishing
    await server.closeTopic()
    expect([await caughtUp, ...(await reading)]).toEqual(range(100).map(() => range(total)))
  })
})

test("a 'wait' subscriber that cancels frees the publisher", async () => {
  const { server, stalled, reading } = await setUp({ onLag: 'wait' }, 1)
  const publishing = server.publish(total)
  await expect.poll(server.state).toMatchObject({ published: inWindow.length + capacity })
  stalled.cancel()
  await publishing
  await server.closeTopic()
  expect(await reading).toEqual([range(total)])
})

describe('a subscription', () => {
  const board = service('board', { watch: method(value(), stream(value())) })

  async function serve(watch) {
    const messages = topic()
    const pair = await localPair(board, { watch: (_, call) => watch(messages, call) })
    const subscribe = async (options) => {
      const before = pair.server.stats().calls
      const items = pair.client.watch(undefined, options)
      await expect.poll(() => pair.server.stats().calls).toBe(before + 1)
      return items
    }
    return { messages, subscribe, ...pair }
  }

  test.each([
    ['directly', (all) => all.subscribe({ onLag: 'wait' })],
    [
      'through a generator',
      async function* (all) {
        yield* all.subscribe({ onLag: 'wait' })
      },
    ],
    [
      'when its handler returns it late',
      async (all) => {
        const subscription = all.subscribe({ onLag: 'wait' })
        await collect(all.subscribe({ onLag: 'wait' }))
        return subscription
      },
    ],
  ])('sends a message as it was when it was published, %s', async (_, watch) => {
    const { messages, subscribe } = await serve(watch)
    const items = await subscribe()
    const message = { data: new Uint8Array(200_000) }
    for (const fill of range(4)) messages.publish(Object.assign(message, { fill, data: message.data.fill(fill) }))
    messages.close()
    expect((await collect(items)).map(({ fill, data }) => [fill, data[0], data.at(-1)])).toEqual(
      range(4).map((fill) => [fill, fill, fill]),
    )
  })

  test('can be wrapped in a generator', async () => {
    const { messages, subscribe } = await serve(async function* (all) {
      for await (const number of all.subscribe({ onLag: 'wait' })) if (number % 2 === 0) yield number
    })
    const items = await subscribe()
    for (const number of range(5)) messages.publish(number)
    messages.close()
    expect(await collect(items)).toEqual([0, 2, 4])
  })

  test('ends with its signal, so that a generator which waits for a message is closed', async () => {
    const closed = deferred()
    const { subscribe } = await serve(async function* (all, { signal }) {
      try {
        for await (const message of all.subscribe({ onLag: 'wait', signal })) yield message
      } catch (error) {
        closed.resolve(error.code)
      }
    })
    ;(await subscribe()).cancel()
    expect(await closed.promise).toBe('CANCELLED')
  })

  test('ends if its call was cancelled before the handler returned it', async () => {
    const { messages, subscribe } = await serve(async (all, { signal }) => {
      const subscription = all.subscribe({ onLag: 'wait', capacity: 1 })
      await new Promise((resolve) => signal.addEventListener('abort', resolve))
      return subscription
    })
    const items = await subscribe()
    expect([messages.publish(1), messages.publish(2)]).toEqual([true, false])
    items.cancel()
    await messages.ready()
    expect([messages.publish(2), messages.publish(3)]).toEqual([true, true])
  })

  test('ends with an error at a message that cannot travel, which the publisher survives', async () => {
    const { messages, subscribe } = await serve((all) => all.subscribe({ onLag: 'wait' }))
    const items = await subscribe()
    expect([1, { bad: Symbol() }, 2].map((message) => messages.publish(message))).toEqual([true, true, true])
    expect(await drain(items)).toMatchObject({
      items: [1],
      error: { code: 'INTERNAL', message: expect.stringContaining('value.bad') },
    })
  })
})

describe('a topic, read in its own process,', () => {
  test('conflates by key, and drops the oldest key when it is full', async () => {
    const prices = topic()
    const subscription = prices.subscribe({ onLag: 'conflate', capacity: 2, key: (price) => price[0] })
    for (const price of ['a1', 'b1', 'a2', 'c1', 'b2']) prices.publish(price)
    prices.close()
    expect([await collect(subscription), subscription.dropped]).toEqual([['b2', 'c1'], 3])
  })

  test('gives each subscriber a copy of its own', async () => {
    const quotes = topic()
    const [first, second] = range(2).map(() => quotes.subscribe({ onLag: 'wait' }))
    const quote = { prices: Float32Array.of(1), at: new Date(5) }
    quotes.publish(quote)
    quote.prices[0] = 2
    quotes.close()
    for await (const copy of first) copy.prices[0] = 3
    expect(await collect(second)).toEqual([{ prices: Float32Array.of(1), at: new Date(5) }])
  })

  test('throws with the path of what it cannot copy, and publishes that to nobody', async () => {
    const links = topic()
    const subscription = links.subscribe({ onLag: 'wait' })
    expect(() => links.publish({ to: [new URL('tcp://a')] })).toThrow(/Cannot publish.*value\.to\[0\]/)
    links.publish('fine')
    links.close()
    expect(await collect(subscription)).toEqual(['fine'])
  })

  test('publishes to nobody while it refuses', async () => {
    const numbers = topic()
    const [roomy, full] = [10, 1].map((size) => numbers.subscribe({ onLag: 'wait', capacity: size }))
    expect([numbers.publish(1), numbers.publish(2)]).toEqual([true, false])
    numbers.close()
    expect([await collect(roomy), await collect(full)]).toEqual([[1], [1]])
  })

  test('refuses a bad policy, and messages once it is closed', async () => {
    const closed = topic()
    expect(() => closed.subscribe({})).toThrow(/onLag/)
    expect(() => closed.subscribe({ onLag: 'conflate' })).toThrow(/key function/)
    expect(() => closed.subscribe({ onLag: 'wait', capacity: 0 })).toThrow(/capacity/)
    closed[Symbol.dispose]()
    expect(() => closed.publish(1)).toThrow(/closed/)
    expect(await collect(closed.subscribe({ onLag: 'wait' }))).toEqual([])
  })
})
