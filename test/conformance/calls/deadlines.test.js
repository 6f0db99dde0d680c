import { getEventListeners } from 'node:events'
import { describe, expect, test } from 'vitest'
import { deferred, dial, failureOf, localPair, range, startServer } from '../../support/index.js'
import { answeredKinds, everyKind, handlersOf, invoke, kinds, untilAborted } from './kinds.fixture.js'

const fixture = new URL('./kinds.fixture.js', import.meta.url)
const HOUR_MS = 3_600_000

async function hangingServer(settings) {
  const server = await startServer(fixture, settings)
  return { server, client: (await dial(server.address)).client(kinds) }
}

describe('timeoutMs', () => {
  test.each(answeredKinds)('ends a %s call on both ends', async (kind) => {
    const { server, client } = await hangingServer()
    const error = await failureOf(invoke(client, kind, { timeoutMs: 30 }))
    expect(error).toMatchObject({ code: 'DEADLINE_EXCEEDED', message: expect.stringContaining(`kinds/${kind}`) })
    await expect.poll(server.stats).toMatchObject({ calls: 1, failedCalls: 1, activeCalls: 0 })
    expect(await server.logs()).toEqual([])
  })

  test.each(['unary', 'serverStream'])('fires the signal of a %s handler', async (kind) => {
    const { server, client } = await hangingServer()
    await invoke(client, kind, { timeoutMs: 200 }).catch(() => {})
    await expect.poll(server.calls).toMatchObject([{ abortedBy: 'DEADLINE_EXCEEDED' }])
  })

  test('reaches handlers of every answered kind, whatever their clock says, and holds while their process is stopped', async () => {
    const { server, client } = await hangingServer({ ownProcess: true, args: [{ clockOffsetMs: 100 * HOUR_MS }] })
    for (const kind of answeredKinds) invoke(client, kind, { timeoutMs: HOUR_MS }).catch(() => {})
    await expect.poll(server.calls).toHaveLength(answeredKinds.length)
    for (const { remainingMs } of await server.calls()) {
      expect(remainingMs).toBeGreaterThan(HOUR_MS / 2)
      expect(remainingMs).toBeLessThanOrEqual(HOUR_MS + 1)
    }
    server.process.signal('SIGSTOP')
    await expect(client.unary(0, { timeoutMs: 20 })).rejects.toMatchObject({ code: 'DEADLINE_EXCEEDED' })
    server.process.signal('SIGCONT')
  })

  test.each([0, -1])('of %i fails a call without sending it', async (timeoutMs) => {
    const { server, client } = await localPair(
      kinds,
      handlersOf(() => {}),
    )
    for (const kind of everyKind) {
      await expect(invoke(client, kind, { timeoutMs })).rejects.toMatchObject({ code: 'DEADLINE_EXCEEDED' })
    }
    await client.unary()
    expect(server.stats().calls).toBe(1)
  })

  test.each([2 ** 31, 1e300, Infinity])('of %d does not fire early', async (timeoutMs) => {
    const { client } = await localPair(
      kinds,
      handlersOf(() => new Promise((resolve) => setTimeout(resolve, 10, 'done'))),
    )
    expect(await client.unary(0, { timeoutMs })).toBe('done')
  })

  test('leaves a late result unread, and the connection usable', async () => {
    const late = deferred()
    const results = [late.promise, 'next']
    const { client, connection } = await localPair(
      kinds,
      handlersOf(() => results.shift()),
    )
    await failureOf(client.unary(0, { timeoutMs: 100 }))
    late.resolve('late')
    expect(await client.unary()).toBe('next')
    expect(connection.logs).toEqual([])
  })
})

describe('a signal', () => {
  test('gives its reason as the cause', async () => {
    const { client } = await hangingServer()
    const reason = new Error('The user left.')
    const error = await failureOf(client.unary(0, { signal: AbortSignal.abort(reason) }))
    expect(error).toMatchObject({ code: 'CANCELLED', cause: reason })
  })

  test('that times out counts as a deadline', async () => {
    const { client } = await hangingServer()
    await expect(client.unary(0, { signal: AbortSignal.timeout(10) })).rejects.toMatchObject({
      code: 'DEADLINE_EXCEEDED',
    })
  })

  test('serves any number of calls through one listener', async () => {
    const { server, client } = await hangingServer()
    const controller = new AbortController()
    const calls = range(50).map(() => failureOf(client.unary(0, { signal: controller.signal })))
    expect(getEventListeners(controller.signal, 'abort')).toHaveLength(1)
    controller.abort()
    expect(new Set((await Promise.all(calls)).map((error) => error.code))).toEqual(new Set(['CANCELLED']))
    await expect.poll(server.stats).toMatchObject({ activeCalls: 0 })
  })

  test.each(everyKind)('keeps no listener after a %s call has succeeded, failed or been refused', async (kind) => {
    const { client } = await localPair(
      kinds,
      handlersOf(({ metadata }) => metadata.fail && Promise.reject(new Error())),
    )
    const { signal } = new AbortController()
    for (const options of [{}, { metadata: { fail: 'yes' } }, { metadata: { invalid: 1 } }, { timeoutMs: 0 }]) {
      await invoke(client, kind, { signal, ...options }).catch(() => {})
      expect(getEventListeners(signal, 'abort')).toEqual([])
    }
  })
})

describe.each(answeredKinds)('a %s call with a parent', (kind) => {
  async function setUp(childOptions) {
    const back = await hangingServer()
    const forward = (parent) => invoke(back.client, kind, { parent, ...childOptions })
    return { back: back.server, ...(await localPair(kinds, handlersOf(forward))) }
  }

  test('inherits its deadline and its cancellation', async () => {
    const { back, client, server } = await setUp({ timeoutMs: 10 * HOUR_MS })
    const controller = new AbortController()
    const failure = failureOf(client.unary(0, { signal: controller.signal, timeoutMs: HOUR_MS }))
    await expect.poll(back.calls).toHaveLength(1)
    expect((await back.calls())[0].remainingMs).toBeLessThanOrEqual(HOUR_MS + 2)
    controller.abort()
    expect((await failure).code).toBe('CANCELLED')
    await expect.poll(back.calls).toMatchObject([{ abortedBy: 'CANCELLED' }])
    expect(server.logs).toEqual([])
  })

  test('keeps a shorter timeout of its own', async () => {
    const { client } = await setUp({ timeoutMs: 10 })
    await expect(client.unary(0, { timeoutMs: HOUR_MS })).rejects.toMatchObject({ code: 'DEADLINE_EXCEEDED' })
  })
})

test('a child gets no metadata from its parent, and is refused once the parent is cancelled', async () => {
  const back = await localPair(
    kinds,
    handlersOf((call) => call.metadata),
  )
  const [early, late] = [deferred(), deferred()]
  const front = await localPair(
    kinds,
    handlersOf(async (parent) => {
      early.resolve(await back.client.unary(0, { parent }))
      await untilAborted(parent).catch(() => late.resolve(failureOf(back.client.unary(0, { parent }))))
    }),
  )
  const controller = new AbortController()
  const failure = failureOf(front.client.unary(0, { signal: controller.signal, metadata: { token: 'secret' } }))
  expect(await early.promise).toEqual({})
  controller.abort()
  await failure
  expect((await late.promise).code).toBe('CANCELLED')
  expect(back.server.stats().calls).toBe(1)
})

describe.each(everyKind)('onEnd of a %s call', (kind) => {
  test.each(['succeeds', 'fails'])('runs each listener once, in order, when it %s', async (outcome) => {
    const events = []
    const body = async ({ onEnd, signal }) => {
      onEnd(() => {
        events.push('first')
        throw new Error('A careless listener.')
      })
      onEnd(() => {
        events.push(`second, aborted: ${signal.aborted}`)
        onEnd(() => events.push('added late'))
      })
      await new Promise(setImmediate)
      events.push('handler')
      if (outcome === 'fails') throw new Error('A failure.')
    }
    const { client, server } = await localPair(kinds, handlersOf(body))
    await invoke(client, kind).catch(() => {})
    await expect.poll(() => events).toEqual(['handler', 'first', 'second, aborted: false', 'added late'])
    expect(server.logs).toContainEqual(expect.objectContaining({ error: 'A careless listener.' }))
  })
})
