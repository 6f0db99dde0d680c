import { describe, expect, onTestFinished, test } from 'vitest'
import { dial, localPair, range } from '../../support/index.js'
import { everyKind, handlersOf, invoke, kinds } from '../calls/kinds.fixture.js'
import { work } from './work.fixture.js'

/** Handlers of every kind that record their start, and then compute. */
async function slowServer(costMs, server) {
  const started = []
  const rest = handlersOf(() => {})
  const slow = (kind) => (input, call) => {
    started.push(call.metadata.id)
    work(costMs)
    return rest[kind](input, call)
  }
  const pair = await localPair(kinds, Object.fromEntries(everyKind.map((kind) => [kind, slow(kind)])), { server })
  return { ...pair, started }
}

/** Asks for several times what the server can do, by the clock and so on any machine, until the test stops it. */
function overload({ client }, kind) {
  const outcomes = new Map()
  let next = 0
  const send = (id) =>
    invoke(client, kind, { timeoutMs: 400, metadata: { id } }).catch((error) => outcomes.set(id, error))
  const timer = setInterval(() => range(10).map(() => send(String(next++))), 1)
  const stop = () => clearInterval(timer)
  onTestFinished(stop)
  const refused = () => [...outcomes].filter(([, { code }]) => code === 'RESOURCE_EXHAUSTED')
  return { outcomes, refused, stop }
}

describe('a call that would miss its deadline', () => {
  test.each(['unary', 'serverStream', 'channel'])('is refused before any handler sees it: %s', async (kind) => {
    const pair = await slowServer(5)
    const { refused, stop } = overload(pair, kind)
    await expect.poll(() => refused().length).toBeGreaterThan(0)
    stop()
    await expect.poll(() => pair.server.stats()).toMatchObject({ queuedCalls: 0, activeCalls: 0, memoryBytes: 0 })
    expect(pair.server.stats().shedCalls).toBeGreaterThanOrEqual(refused().length)
    for (const [id, { message }] of refused()) {
      expect([pair.started.includes(id), message]).toEqual([false, expect.stringContaining('overloaded')])
    }
  })

  test('waits like any other with shedLoad: false', async () => {
    const pair = await slowServer(5, { shedLoad: false })
    const { outcomes } = overload(pair, 'unary')
    await expect.poll(() => outcomes.size).toBeGreaterThan(300)
    const { shedCalls, queuedCalls, queueDelayMs } = pair.server.stats()
    expect([shedCalls, queuedCalls > 0, queueDelayMs > 0]).toEqual([0, true, true])
  })
})

test('a few costly calls shed none of the cheap ones that follow', async () => {
  const { client, server } = await localPair(kinds, { ...handlersOf(() => {}), unary: work })
  for (const _ of range(3)) await client.unary(100)
  await Promise.all(range(500).map(() => client.unary(0, { timeoutMs: 10_000 })))
  expect(server.stats().shedCalls).toBe(0)
})

describe('calls that wait for their turn', () => {
  test('start in order whatever their kind, and none is refused for the limit on calls', async () => {
    const { client, started, server } = await slowServer(1, { maxCallsPerConnection: 20 })
    const ids = range(90).map(String)
    const send = (id) => client[id % 3 === 0 ? 'oneway' : 'unary'](0, { metadata: { id }, timeoutMs: 600_000 })
    await Promise.all(ids.map(send))
    expect([started, server.stats().shedCalls]).toEqual([ids, 0])
  })

  test("take turns with other connections' calls", async () => {
    const { client, started, server } = await slowServer(5)
    const modest = (await dial(server.address)).client(kinds)
    const controller = new AbortController()
    const burst = Promise.allSettled(range(3000).map(() => client.unary(0, { signal: controller.signal })))
    await expect.poll(() => server.stats().calls).toBe(3000)
    await modest.unary()
    controller.abort()
    expect(started.length).toBeLessThan(1500)
    await burst
  })
})
