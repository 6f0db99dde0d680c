import { describe, expect, test } from 'vitest'
import { dial, localPair, range } from '../../support/index.js'
import { everyKind, handlersOf, invoke, kinds } from '../calls/kinds.fixture.js'

function work(ms) {
  for (const end = performance.now() + ms; performance.now() < end; );
}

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

/** Asks for 14 seconds of work, by the clock and so on any machine, within a deadline of 8. */
async function overload({ client }, kind) {
  for (const _ of range(3)) await invoke(client, kind)
  const controller = new AbortController()
  const options = (id) => ({ signal: controller.signal, timeoutMs: 8000, metadata: { id: String(id) } })
  const outcomes = range(700).map((id) => invoke(client, kind, options(id)).catch((error) => error))
  return { last: outcomes.at(-1), cancel: () => controller.abort() }
}

describe('a call that would miss its deadline', () => {
  test.each(['unary', 'serverStream', 'channel'])('is refused before any handler sees it: %s', async (kind) => {
    const pair = await slowServer(20)
    const { last, cancel } = await overload(pair, kind)
    expect(await last).toMatchObject({ code: 'RESOURCE_EXHAUSTED', message: expect.stringContaining('overloaded') })
    const { shedCalls, queuedCalls, queueDelayMs } = pair.server.stats()
    cancel()
    expect([shedCalls > 0, queuedCalls > 0, queueDelayMs > 0]).toEqual([true, true, true])
    await expect.poll(() => pair.server.stats()).toMatchObject({ queuedCalls: 0, activeCalls: 0, memoryBytes: 0 })
    expect(pair.started).not.toContain('699')
  })

  test('is dropped if it is a one-way message, which both ends log once', async () => {
    const pair = await slowServer(20)
    await overload(pair, 'oneway')
    await expect.poll(() => pair.server.stats().shedCalls).toBeGreaterThan(1)
    await expect.poll(() => pair.connection.logs).toMatchObject([{ error: expect.stringContaining('overloaded') }])
    expect(pair.server.logs).toHaveLength(1)
  })

  test('waits like any other with shedLoad: false', async () => {
    const pair = await slowServer(20, { shedLoad: false })
    const { last, cancel } = await overload(pair, 'unary')
    await expect.poll(() => pair.server.stats().calls).toBe(703)
    cancel()
    expect([(await last).code, pair.server.stats().shedCalls]).toEqual(['CANCELLED', 0])
  })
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

  test('still run if they are one-way messages whose sender has left', async () => {
    const { client, started, connection } = await slowServer(2)
    await Promise.all(range(50).map(() => client.oneway()))
    await connection.close()
    await expect.poll(() => started.length).toBe(50)
  })
})
