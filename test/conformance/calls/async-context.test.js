import { AsyncLocalStorage } from 'node:async_hooks'
import { method, service, stream, value } from 'rdma-rpc'
import { describe, expect, test } from 'vitest'
import { collect, failureOf, localPair, range } from '../../support/index.js'
import { everyKind, handlersOf, invoke, kinds } from './kinds.fixture.js'

const user = new AsyncLocalStorage()

/** Handlers of every kind that run `body` at once, as one does that takes its user from the metadata. */
function startingWith(body) {
  const rest = handlersOf(() => {})
  const start = (kind) => (input, call) => {
    body(call)
    return rest[kind](input, call)
  }
  return Object.fromEntries(everyKind.map((kind) => [kind, start(kind)]))
}

describe('what enterWith sets', () => {
  describe.each(['handler', 'middleware'])('in a %s', (place) => {
    test.each(everyKind)('of a %s call shows in no other call', async (kind) => {
      const seen = []
      const enter = (call) => {
        seen.push(user.getStore())
        user.enterWith(call.method)
      }
      const use = place === 'middleware' ? [(call, next) => Promise.resolve(enter(call)).then(next)] : []
      const handlers = startingWith(place === 'handler' ? enter : () => {})
      const { client } = await localPair(kinds, handlers, { server: { use } })
      for (const _ of range(2)) await Promise.all(range(3).map(() => invoke(client, kind)))
      await expect.poll(() => seen).toEqual(range(6).map(() => undefined))
    })
  })

  test.each(['schema', 'codec'])(
    'in a %s that reads an output, an item or an error shows in no other',
    async (kind) => {
      const seen = []
      const enter = () => {
        seen.push(user.getStore())
        user.enterWith('a reader')
        return {}
      }
      const payload =
        kind === 'schema'
          ? { '~standard': { version: 1, vendor: 'test', validate: enter } }
          : { id: 'test', encode: () => new Uint8Array(1), decode: enter }
      const readers = service('readers', {
        output: method(value(), payload),
        item: method(value(), stream(payload)),
        error: method(value(), value(), { errors: { refused: payload } }),
      })
      const { client } = await localPair(readers, {
        output: () => 1,
        *item() {
          yield 1
        },
        error: (_, call) => Promise.reject(call.error('refused', 1)),
      })
      const callEach = () => [client.output(), collect(client.item()), failureOf(client.error())]
      for (const _ of range(2)) await Promise.all(range(3).flatMap(callEach))
      expect(seen).toEqual(Array(18).fill(undefined))
    },
  )

  test('in authenticate, expose or an event listener shows in no call', async () => {
    const enter = (name) => () => {
      user.enterWith(name)
      return {}
    }
    const handlers = handlersOf(() => user.getStore())
    const { client } = await localPair(kinds, handlers, {
      server: { authenticate: enter('authenticate'), expose: enter('expose') },
      connect: { credentials: enter('credentials') },
    })
    expect([await client.unary(), await client.unary(), user.getStore()]).toEqual([undefined, undefined, undefined])
  })

  test("in a signal's or an onEnd listener shows in no other call, and each has its own call's context", async () => {
    const seen = []
    const listener = () => {
      seen.push(user.getStore())
      user.enterWith('a listener')
    }
    const handlers = handlersOf((call) => {
      if (call.metadata.hangs === undefined) return user.getStore()
      user.enterWith('the handler')
      call.signal.addEventListener('abort', listener)
      call.onEnd(listener)
      return new Promise(() => {})
    })
    const { client } = await localPair(kinds, handlers)
    const controller = new AbortController()
    const hanging = failureOf(client.unary(0, { signal: controller.signal, metadata: { hangs: '' } }))
    await client.unary()
    const first = client.unary()
    controller.abort()
    expect(await Promise.all([first, client.unary(), hanging.then(() => client.unary())])).toEqual(
      Array(3).fill(undefined),
    )
    expect(seen).toEqual(['the handler', 'the handler'])
  })
})
