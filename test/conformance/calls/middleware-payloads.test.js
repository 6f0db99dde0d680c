import { method, oneway, RpcError, service, value } from 'rdma-rpc'
import { describe, expect, test } from 'vitest'
import { z } from 'zod'
import { collect, deferred, failureOf, localPair, range } from '../../support/index.js'
import { handlersOf, kinds } from './kinds.fixture.js'

const nextTurn = () => new Promise(setImmediate)

function countingCodec() {
  const codec = {
    id: 'counting',
    decodings: 0,
    encode: (text) => Buffer.from(text),
    decode(bytes) {
      codec.decodings++
      return Buffer.from(bytes).toString()
    },
  }
  return codec
}

describe.each(['connect', 'server'])('middleware of %s', (end) => {
  const pairWith = (use, body = () => 'result') => localPair(kinds, handlersOf(body), { [end]: { use } })

  test.each([false, true])('sees the input and then the output (having waited: %s)', async (waits) => {
    const seen = []
    const { client } = await pairWith([
      async (call, next) => {
        if (waits) await nextTurn()
        seen.push(await call.input(), call.output)
        await next()
        seen.push(call.output)
      },
    ])
    await Promise.all([client.unary({ id: 1 }), client.unary({ id: 1 })])
    expect(seen.filter((entry) => entry?.id === 1)).toHaveLength(2)
    seen.length = 0
    await client.unary({ id: 2 })
    await client.oneway('note')
    await expect.poll(() => seen).toEqual([{ id: 2 }, undefined, 'result', 'note', undefined, undefined])
  })

  test('answers a call by assigning its output, as a cache does', async () => {
    const cache = new Map()
    let runs = 0
    const caching = async (call, next) => {
      const key = await call.input()
      if (cache.has(key)) call.output = cache.get(key)
      else await next()
      cache.set(key, call.output)
    }
    const { client } = await pairWith([caching], () => (runs++ === 0 ? undefined : runs))
    const results = []
    for (const key of ['a', 'a', 'b', 'b']) results.push(await client.unary(key))
    expect([results, runs]).toEqual([[undefined, undefined, 2, 2], 2])
  })

  test('replaces the output, or changes it in place', async () => {
    const editing = async (call, next) => {
      await next()
      if ((await call.input()) === 'replace') call.output = 'replaced'
      else delete call.output.secret
    }
    const { client } = await pairWith([editing], () => ({ name: 'ada', secret: 'x' }))
    expect([await client.unary('replace'), await client.unary('edit')]).toEqual(['replaced', { name: 'ada' }])
  })

  test('sees no output that an inner one has refused, and cannot answer in its place', async () => {
    let seen = 'nothing yet'
    const outer = async (call, next) => {
      await next().catch(() => {})
      seen = call.output
      call.output = 'fallback'
    }
    const inner = (_, next) => next().then(() => Promise.reject(new RpcError('PERMISSION_DENIED', 'Not yours.')))
    const { client } = await pairWith([outer, inner])
    expect([(await failureOf(client.unary())).code, seen]).toEqual(['PERMISSION_DENIED', undefined])
  })

  test('sees no streamed payload, and cannot assign one', async () => {
    const seen = []
    const { client } = await pairWith([
      async (call, next) => {
        seen.push(await call.input())
        if (call.method === 'kinds/serverStream') call.output = []
        await next()
        seen.push(call.output)
      },
    ])
    await collect(client.twoWay([1]))
    await client.clientStream([1])
    expect((await failureOf(collect(client.serverStream(1)))).message).toMatch(/kinds\/serverStream is streamed/)
    expect(seen).toEqual([undefined, undefined, undefined, 'result', 1])
  })
})

describe("on the handler's side", () => {
  test('the input is decoded once, and not before somebody asks', async () => {
    const codec = countingCodec()
    const texts = service('texts', { get: method(codec, value()), note: oneway(codec) })
    const gate = async (call, next) => {
      if (call.metadata.refuse) throw new RpcError('PERMISSION_DENIED', 'Not you.')
      await Promise.all([call.input(), call.input()])
      await next()
    }
    const { client } = await localPair(texts, { get: (text) => text, note() {} }, { server: { use: [gate] } })
    await client.note('a', { metadata: { refuse: 'yes' } })
    await failureOf(client.get('a', { metadata: { refuse: 'yes' } }))
    expect(codec.decodings).toBe(0)
    expect([await client.get('b'), codec.decodings]).toEqual(['b', 1])
  })

  test("input() gives what the schema made of it, or rejects with the call's error", async () => {
    const users = service('users', { get: method(z.object({ id: z.number().default(7) }), value()) })
    const seen = []
    const looking = async (call, next) => {
      seen.push(await call.input().catch((error) => error))
      await next()
    }
    const { client } = await localPair(users, { get: (input) => input === seen.at(-1) }, { server: { use: [looking] } })
    expect(await client.get({})).toBe(true)
    const { code, message } = await failureOf(client.get({ id: 'x' }))
    expect(seen).toMatchObject([{ id: 7 }, { code: 'INVALID_ARGUMENT', message }])
    expect(code).toBe('INVALID_ARGUMENT')
  })

  test('handlers start in order when middleware awaits an asynchronous schema, and a cancelled call holds up none', async () => {
    const never = deferred()
    const slow = z.number().refine((turns) => (turns < 0 ? never.promise : turnsOf(turns)))
    const turnsOf = async (turns) => (turns === 0 ? true : nextTurn().then(() => turnsOf(turns - 1)))
    const ordered = service('ordered', { slow: method(slow, value()), quick: method(value(), value()) })
    const started = []
    const see = (input) => void started.push(input)
    const looking = (call, next) => call.input().then(next)
    const { client } = await localPair(ordered, { slow: see, quick: see }, { server: { use: [looking] } })
    const stuck = failureOf(client.slow(-1, { timeoutMs: 20 }))
    await Promise.all([stuck, ...range(4).flatMap((index) => [client.slow(3 - index), client.quick(`after ${index}`)])])
    expect(started).toEqual([3, 'after 0', 2, 'after 1', 1, 'after 2', 0, 'after 3'])
  })

  test('metadata that is first read after other calls, or after the end, is still its own', async () => {
    const calls = []
    const { client } = await localPair(
      kinds,
      handlersOf((call) => void calls.push(call)),
    )
    const sent = range(300).map((index) => ({ id: `call ${index}`, long: 'é'.repeat(index) }))
    for (const metadata of sent) await client.unary(0, { metadata })
    expect(calls.map((call) => call.metadata)).toEqual(sent)
  })
})
