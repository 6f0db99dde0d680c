import { AsyncLocalStorage } from 'node:async_hooks'
import { RpcError } from 'rdma-rpc'
import { describe, expect, test } from 'vitest'
import { collect, deferred, failureOf, localPair, range } from '../../support/index.js'
import { answeredKinds, everyKind, handlersOf, invoke, kinds } from './kinds.fixture.js'

const nextTurn = () => new Promise(setImmediate)
const nothing = handlersOf(() => {})

function recording(events, name) {
  return async (call, next) => {
    events.push(`${name} ${call.side} ${call.method}`)
    try {
      await next()
      events.push(`${name} done`)
    } catch (error) {
      events.push(`${name} ${error.code ?? error.message}`)
      throw error
    }
  }
}

describe.each(everyKind)('around a %s call, middleware', (kind) => {
  test('runs outermost first on both ends, until the call has ended', async () => {
    const [caller, handler] = [[], []]
    const body = () => nextTurn().then(() => void handler.push('handler'))
    const { client } = await localPair(kinds, handlersOf(body), {
      connect: { use: [recording(caller, 'outer'), recording(caller, 'inner')] },
      server: { use: [recording(handler, 'outer'), recording(handler, 'inner')] },
    })
    await invoke(client, kind)
    const entering = (side) => [`outer ${side} kinds/${kind}`, `inner ${side} kinds/${kind}`]
    expect(caller).toEqual([...entering('caller'), 'inner done', 'outer done'])
    await expect.poll(() => handler).toEqual([...entering('handler'), 'handler', 'inner done', 'outer done'])
  })

  test("can add to the caller's metadata, even after waiting", async () => {
    const seen = deferred()
    const signing = async (call, next) => {
      await nextTurn()
      call.metadata.token = 'signed'
      await next()
    }
    const { client } = await localPair(
      kinds,
      handlersOf((call) => seen.resolve(call.metadata)),
      { connect: { use: [signing] } },
    )
    await invoke(client, kind, { metadata: { own: 'kept' } })
    expect(await seen.promise).toEqual({ own: 'kept', token: 'signed' })
  })

  test("passes its async context into the handler, and each caller's follows its own call", async () => {
    const storage = new AsyncLocalStorage()
    const seen = []
    const see = (where, call) => void seen.push([where, storage.getStore(), call.metadata.id])
    const entering = (call, next) => storage.run(call.metadata.id, () => nextTurn().then(next))
    const observing = (call, next) => next().then(() => see('middleware', call))
    const body = (call) => nextTurn().then(() => see('handler', call))
    const { client } = await localPair(kinds, handlersOf(body), {
      server: { use: [entering] },
      connect: { use: [observing] },
    })
    const callAs = async (id) => {
      const options = { metadata: { id }, onMetadata: () => see('onMetadata', options) }
      await invoke(client, kind, options)
      see('afterwards', options)
    }
    await Promise.all(['a', 'b', 'c'].map((id) => storage.run(id, callAs, id)))
    await expect.poll(() => seen.length).toBe(kind === 'oneway' ? 9 : 12)
    expect(seen.filter(([, store, id]) => store !== id)).toEqual([])
  })
})

describe.each(answeredKinds)('around a %s call, middleware', (kind) => {
  test.each(['connect', 'server'])('of %s can refuse it', async (end) => {
    let handled = false
    const refusing = () => Promise.reject(new RpcError('PERMISSION_DENIED', 'Not you.'))
    const handlers = handlersOf(() => {
      handled = true
    })
    const { client } = await localPair(kinds, handlers, { [end]: { use: [refusing] } })
    await expect(invoke(client, kind)).rejects.toMatchObject({ code: 'PERMISSION_DENIED', message: 'Not you.' })
    expect(handled).toBe(false)
  })

  test("sees the handler's own error, and can replace it", async () => {
    const events = []
    const mapping = (_, next) => next().catch((error) => Promise.reject(new RpcError('NOT_FOUND', error.message)))
    const failing = handlersOf(() => Promise.reject(new Error('No such row.')))
    const { client } = await localPair(kinds, failing, {
      server: { use: [mapping] },
      connect: { use: [recording(events, 'm')] },
    })
    await expect(invoke(client, kind)).rejects.toMatchObject({ code: 'NOT_FOUND', message: 'No such row.' })
    expect(events.at(-1)).toBe('m NOT_FOUND')
  })

  test('sees its cancellation on both ends, without waiting for the handler', async () => {
    const events = []
    const controller = new AbortController()
    const body = () => new Promise(() => controller.abort())
    const { client } = await localPair(kinds, handlersOf(body), { both: { use: [recording(events, 'm')] } })
    await failureOf(invoke(client, kind, { signal: controller.signal }))
    await expect.poll(() => events.slice(2)).toEqual(['m CANCELLED', 'm CANCELLED'])
  })

  test('can set reply metadata after the handler, and read it and the peer on the other end', async () => {
    let seen
    const stamping = (call, next) => next().then(() => Object.assign(call.replyMetadata, { took: '1' }))
    const reading = async (call, next) => {
      await next()
      seen = [call.replyMetadata, call.peer.transport]
    }
    const { client, connection } = await localPair(kinds, nothing, {
      server: { use: [stamping] },
      connect: { use: [reading] },
    })
    await invoke(client, kind)
    expect(seen).toEqual([{ took: '1' }, connection.transport])
  })
})

describe.each(['connect', 'server'])('middleware of %s that', (end) => {
  const pairWith = (middleware, body = () => 'result') =>
    localPair(kinds, handlersOf(body), { [end]: { use: [middleware] } })
  const failing = () => Promise.reject(new RpcError('ABORTED', 'It failed.'))

  test('returns without calling next fails the call', async () => {
    const { client } = await pairWith(async () => {})
    await expect(client.unary()).rejects.toThrow(/without calling next/)
  })

  test('calls next twice runs the handler once', async () => {
    let runs = 0
    const { client } = await pairWith(
      (_, next) => next().then(next),
      () => runs++,
    )
    await expect(client.unary()).rejects.toThrow(/twice/)
    expect(runs).toBe(1)
  })

  test('swallows an error, or does not await next, cannot make the call succeed', async () => {
    for (const middleware of [(_, next) => next().catch(() => {}), async (_, next) => void next()]) {
      const { client } = await pairWith(middleware, failing)
      await expect(client.unary()).rejects.toMatchObject({ code: 'ABORTED' })
    }
  })

  test('throws while the handler runs cancels the handler', async () => {
    const running = deferred()
    const impatient = (_, next) => Promise.race([next(), running.promise.then(failing)])
    const { client } = await pairWith(impatient, (call) => new Promise(() => running.resolve(call.signal)))
    await expect(client.unary()).rejects.toMatchObject({ code: 'ABORTED' })
    const signal = await running.promise
    await expect.poll(() => signal.aborted).toBe(true)
  })

  test('never goes on is still bounded by the timeout', async () => {
    const { client } = await pairWith(() => new Promise(() => {}))
    await expect(client.unary(0, { timeoutMs: 10 })).rejects.toMatchObject({ code: 'DEADLINE_EXCEEDED' })
  })
})

describe('the async context', () => {
  const storage = new AsyncLocalStorage()

  test('follows a plain call', async () => {
    const { client } = await localPair(kinds, nothing)
    const stores = await Promise.all(
      range(3).map((id) => storage.run(id, () => client.unary().then(() => storage.getStore()))),
    )
    expect(stores).toEqual(range(3))
  })

  test('stays with a source on either end, through stalls and into its finally', async () => {
    const stores = { caller: new Set(), handler: new Set() }
    const closed = { caller: deferred(), handler: deferred() }
    function* endless(side) {
      try {
        for (;;) {
          stores[side].add(storage.getStore())
          yield new Uint8Array(600)
        }
      } finally {
        closed[side].resolve(storage.getStore())
      }
    }
    const twoWay = (input) => {
      collect(input).catch(() => {})
      return endless('handler')
    }
    const { client } = await localPair(
      kinds,
      { ...nothing, twoWay },
      {
        both: { streamWindowBytes: 1024 },
        server: { use: [(_, next) => storage.run('handler', next)] },
      },
    )
    let count = 0
    for await (const _ of storage.run('caller', () => client.twoWay(endless('caller')))) if (++count === 20) break
    expect([await closed.caller.promise, await closed.handler.promise]).toEqual(['caller', 'handler'])
    expect(stores).toEqual({ caller: new Set(['caller']), handler: new Set(['handler']) })
  })

  test('of one call never reaches the handler of another', async () => {
    const stores = []
    const handlers = handlersOf(() => void stores.push(storage.getStore()))
    const { client } = await localPair(kinds, handlers)
    await Promise.all(everyKind.map((kind) => storage.run(kind, () => invoke(client, kind))))
    await expect.poll(() => stores).toEqual(everyKind.map(() => undefined))
  })
})
