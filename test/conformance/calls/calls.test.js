import { method, RpcError, service, value } from 'rdma-rpc'
import { describe, expect, test } from 'vitest'
import { dial, failureOf, link, localPair, range, useServer } from '../../support/index.js'
import { echo } from './echo.fixture.js'

const shared = useServer(new URL('./echo.fixture.js', import.meta.url), { service: echo })

describe('a call', () => {
  test('travels on the link that the address names', async () => {
    expect(shared.connection.transport).toBe(link)
    expect(await shared.client.describe()).toEqual({
      method: 'echo/describe',
      side: 'handler',
      transport: link,
      metadata: {},
      remainingMs: Infinity,
      aborted: false,
    })
  })

  test('gets the result of a synchronous or an asynchronous handler', async () => {
    expect(await shared.client.value({ id: 1 })).toEqual({ id: 1 })
    expect(await shared.client.later({ id: 2 })).toEqual({ id: 2 })
    expect(await shared.client.value()).toBeUndefined()
  })

  test('is answered while earlier ones still run', async () => {
    const { hold, release } = shared.client
    const [first, second] = [hold('first'), hold('second')]
    await release('second')
    expect(await second).toBe('second')
    await release('first')
    expect(await first).toBe('first')
  })

  test('succeeds among 2,000 made at once against a server that blocks for a second', async () => {
    const blocking = shared.client.block(1000)
    const results = await Promise.all(range(2000).map((index) => shared.client.value(index)))
    await blocking
    expect(results).toEqual(range(2000))
  })

  test('shares a send with the calls made together with it', async () => {
    const connection = await dial(shared.server.address)
    const client = connection.client(echo)
    await client.value(0)
    const before = connection.stats().sends
    await Promise.all(range(128).map((index) => client.value(index)))
    expect(connection.stats().sends - before).toBeLessThan(16)
  })

  test('is answered on its own connection', async () => {
    const clients = await Promise.all(range(4).map(async () => (await dial(shared.server.address)).client(echo)))
    const results = await Promise.all(range(40).map((index) => clients[index % 4].later(index)))
    expect(results).toEqual(range(40))
  })

  test('can be made by a getter of the argument of another', async () => {
    let inner
    const outer = shared.client.value({
      before: 'a',
      get during() {
        inner ??= shared.client.value('inner')
        return 'b'
      },
    })
    expect(await outer).toEqual({ before: 'a', during: 'b' })
    expect(await inner).toBe('inner')
  })

  test.each([
    [{ outer: 'a' }, { inner: 'b' }],
    [{ outer: 'a' }, undefined],
    [undefined, { inner: 'b' }],
  ])('keeps its metadata %j apart from the %j of a call that its getter makes', async (outer, inner) => {
    let nested
    const argument = {
      get during() {
        nested ??= shared.client.describe(undefined, { metadata: inner })
        return 1
      },
    }
    expect((await shared.client.describe(argument, { metadata: outer })).metadata).toEqual(outer ?? {})
    expect((await nested).metadata).toEqual(inner ?? {})
  })

  test.each([
    [null, /options of echo\/value must be a plain object/],
    [{ timeoutMs: '5' }, /timeoutMs/],
    [{ timeoutMs: Number.NaN }, /timeoutMs/],
    [{ signal: {} }, /AbortSignal/],
    [{ parent: 7 }, /parent/],
    [{ onMetadata: 7 }, /onMetadata/],
    [{ streamWindowBytes: 0 }, /streamWindowBytes of echo\/value/],
    [{ metadata: 'text' }, /metadata of echo\/value must be a plain object/],
  ])('rejects the options %o', async (options, message) => {
    const error = await failureOf(shared.client.value(1, options))
    expect(error).toBeInstanceOf(RpcError)
    expect(error).toMatchObject({ code: 'INVALID_ARGUMENT', message: expect.stringMatching(message) })
  })

  test('is not harmed by bad calls made together with it', async () => {
    const { client, connection } = shared
    const stranger = connection.client(service('stranger', { greet: method(value(), value()) }))
    const outcomes = await Promise.allSettled([
      client.value(1),
      client.value(Symbol()),
      client.later(2),
      stranger.greet(),
      client.checked({ count: 'many' }),
      client.fail({ thrown: 'an Error' }),
      client.unsendable(),
      client.value(3),
    ])
    expect(outcomes.map((outcome) => outcome.value ?? outcome.reason.code)).toEqual([
      1,
      'INVALID_ARGUMENT',
      2,
      'UNIMPLEMENTED',
      'INVALID_ARGUMENT',
      'INTERNAL',
      'INTERNAL',
      3,
    ])
    expect(connection.stats().activeCalls).toBe(0)
  })
})

describe('a service', () => {
  const counter = service('counter', { add: method(value(), value()) })

  test('is served by an instance of a class, with its `this`', async () => {
    class Counter {
      #total = 0
      add(amount) {
        this.#total += amount
        return this.#total
      }
    }
    const { client } = await localPair(counter, new Counter())
    expect([await client.add(2), await client.add(3)]).toEqual([2, 5])
  })

  test('can be added after a client has asked for it', async () => {
    const { server, connection } = await localPair(service('empty', {}), {})
    const client = connection.client(counter)
    await expect(client.add(1)).rejects.toMatchObject({ code: 'UNIMPLEMENTED' })
    server.add(counter, { add: (amount) => amount })
    expect(await client.add(1)).toBe(1)
  })

  test('is refused twice, or without a handler for each method', async () => {
    const { server } = await localPair(counter, { add() {} })
    expect(() => server.add(counter, { add() {} })).toThrow(/counter has been added already/)
    const inherited = service('inherited', { toString: method(value(), value()) })
    expect(() => server.add(inherited, {})).toThrow(/lack a function named toString/)
  })

  test('may name its methods like the members of every object', async () => {
    const names = ['constructor', 'toString', '__proto__', 'a b']
    const odd = service('odd', Object.fromEntries(names.map((name) => [name, method(value(), value())])))
    const { client } = await localPair(odd, Object.fromEntries(names.map((name) => [name, () => name])))
    expect(await Promise.all(names.map((name) => client[name]()))).toEqual(names)
  })

  test.each([
    ['a method named then', () => service('s', Object.fromEntries([['then', method(value(), value())]])), /promise/],
    ['an empty name', () => service('', {}), /needs a name/],
    ['what is no method', () => service('s', { m: value() }), /s\/m is no method/],
    ['a payload that was not called', () => service('s', { m: method(value, value()) }), /forget to call/],
  ])('refuses %s', (_, define, message) => {
    expect(define).toThrow(message)
  })
})
