// Compiled, never run: each line is a claim about the public types.
import type { Readable } from 'node:stream'
import {
  batched,
  bytes,
  type Channel,
  type Client,
  type Codec,
  channel,
  connect,
  createServer,
  type Handler,
  type Handlers,
  isError,
  type Middleware,
  method,
  oneway,
  type Stream,
  service,
  stream,
  struct,
  topic,
  value,
} from 'rdma-rpc'
import { testClient } from 'rdma-rpc/testing'
import * as valibot from 'valibot'
import { expectTypeOf } from 'vitest'
import { z } from 'zod'

declare const url: Codec<URL>
const tick = struct({ id: 'u64', price: 'f64', open: 'bool', symbol: 'string', sizes: 'f32[]', raw: 'bytes' })
type Tick = { id: bigint; price: number; open: boolean; symbol: string; sizes: Float32Array; raw: Uint8Array }
const length = z.string().transform((text) => text.length)

const shop = service('shop', {
  ping: method(value(), value()),
  price: method(value<{ item: string }>(), value<number>(), { errors: { soldOut: length, closed: value() } }),
  measure: method(length, length),
  name: method(valibot.object({ id: valibot.number() }), valibot.string()),
  fetch: method(url, bytes()),
  ticks: method(value(), stream(tick)),
  count: method(stream(value<string>()), value<number>()),
  lengths: method(stream(length), stream(value<number>())),
  talk: channel(value<string>(), value<number>()),
  log: oneway(length),
})

export async function callers(client: Client<typeof shop>, file: Readable, web: ReadableStream<string>): Promise<void> {
  expectTypeOf(client.ping()).toEqualTypeOf<Promise<void>>()
  expectTypeOf(client.price({ item: 'tea' }, { timeoutMs: 1 })).toEqualTypeOf<Promise<number>>()
  expectTypeOf(client.measure('sent as text')).toEqualTypeOf<Promise<number>>()
  expectTypeOf(client.name({ id: 1 })).toEqualTypeOf<Promise<string>>()
  expectTypeOf(client.fetch(new URL('file:///'))).toEqualTypeOf<Promise<Uint8Array>>()
  expectTypeOf(client.ticks()).toEqualTypeOf<Stream<Tick>>()
  expectTypeOf(client.ticks().batches()).toEqualTypeOf<AsyncIterable<Tick[]>>()
  expectTypeOf(client.lengths(['a'])).toEqualTypeOf<Stream<number>>()
  expectTypeOf(client.talk()).toEqualTypeOf<Promise<Channel<string, number>>>()
  expectTypeOf(client.log('text')).toEqualTypeOf<Promise<void>>()
  for (const source of [['a'], new Set('a'), file, web]) expectTypeOf(await client.count(source)).toBeNumber()

  // @ts-expect-error There is no such method.
  client.refund()
  // @ts-expect-error The argument is missing.
  client.price()
  // @ts-expect-error A field has the wrong type.
  client.price({ item: 1 })
  // @ts-expect-error A caller passes a schema's input, not its output.
  client.measure(1)
  // @ts-expect-error A string is no source.
  client.count('abc')
  // @ts-expect-error The items have the wrong type.
  client.count([1])
  // @ts-expect-error There is no such option.
  client.ping(undefined, { timeout: 1 })
  // @ts-expect-error Metadata holds text and bytes.
  client.ping(undefined, { metadata: { count: 1 } })
  const talk = await client.talk()
  // @ts-expect-error That is the other direction's type.
  talk.send(1)
}

export function declaredErrors(error: unknown): void {
  if (isError(error, shop.methods.price, 'soldOut')) {
    expectTypeOf(error.data).toEqualTypeOf<number>()
    expectTypeOf(error.reason).toEqualTypeOf<'soldOut'>()
  }
  // @ts-expect-error The method declares no such error.
  isError(error, shop.methods.price, 'stolen')
  // @ts-expect-error The method declares none at all.
  isError(error, shop.methods.ping, 'soldOut')
}

const handlers: Handlers<typeof shop> = {
  ping() {},
  price({ item }, call) {
    // @ts-expect-error The method declares no such error.
    call.error('stolen', undefined)
    // @ts-expect-error The data has the wrong type.
    call.error('soldOut', 1)
    throw call.error('soldOut', item, 'NOT_FOUND')
  },
  measure: (received) => received.toFixed(),
  name: async ({ id }) => id.toFixed(),
  fetch: ({ href }) => Buffer.from(href),
  ticks: () => topic<Tick>().subscribe({ onLag: 'conflate', key: ({ symbol }) => symbol }),
  async count(input) {
    expectTypeOf(input).toEqualTypeOf<Stream<string>>()
    return 0
  },
  async *lengths(input) {
    yield* input
  },
  talk(messages) {
    expectTypeOf(messages).toEqualTypeOf<Channel<number, string>>()
  },
  log(received) {
    expectTypeOf(received).toBeNumber()
  },
}

export function servers(): void {
  const server = createServer({ authenticate: async () => ({ user: 'name' }) })
  server.add(shop, { ...handlers, name: (_, { peer }) => peer.auth.user })
  // @ts-expect-error A handler is missing.
  server.add(shop, { ping() {} })
  // @ts-expect-error The result has the wrong type.
  server.add(shop, { ...handlers, price: () => 'free' })
  // @ts-expect-error A streamed output needs an iterable.
  server.add(shop, { ...handlers, lengths: () => 1 })
  // @ts-expect-error Without `authenticate` there is no `auth`.
  createServer().add(shop, { ...handlers, name: (_, { peer }) => peer.auth.user })
}

export function authentication(users: Map<unknown, { user: string }>, check: (token: unknown) => Promise<void>): void {
  const named = { ...handlers, name: (_: unknown, call: { peer: { auth: { user: string } } }) => call.peer.auth.user }
  createServer({ authenticate: ({ token }) => users.get(token) }).add(shop, named)
  createServer({ authenticate: async ({ token }) => users.get(token) ?? null }).add(shop, named)
  createServer({ authenticate: ({ token }) => token === 'secret' && { user: 'name' } }).add(shop, named)
  createServer<{ user: string }>({ authenticate: ({ token }) => users.get(token) }).add(shop, named)
  createServer({ authenticate: ({ token }) => token === 'secret' })
  createServer({ authenticate: async ({ token }) => token === 'secret' })
  createServer({ authenticate: ({ token }) => JSON.parse(String(token)) })
  createServer({ authenticate: () => Promise.reject(new Error('Closed.')) })
  createServer({ authenticate: ({ token }: { token: string }) => users.get(token) }).add(shop, named)
  createServer({ authenticate: (_, { certificate }) => certificate?.subject.CN })
  createServer({ authenticate: async (_, { certificate }) => certificate?.subject.CN })
  createServer({
    authenticate: ({ token }) => users.get(token),
    expose: ({ auth }) => (auth.user === 'owner' ? {} : {}),
  })
  // @ts-expect-error It returns nothing.
  createServer({ authenticate() {} })
  // @ts-expect-error It resolves to nothing.
  createServer({ async authenticate() {} })
  // @ts-expect-error It passes on a result that is void.
  createServer({ authenticate: ({ token }) => check(token) })
  // @ts-expect-error It is a function that only throws.
  createServer({ authenticate: check })
}

export async function connections(use: Middleware[]): Promise<void> {
  const one = await connect('shm://shop', { use })
  expectTypeOf(one.client(shop)).toEqualTypeOf<Client<typeof shop>>()
  expectTypeOf(one.transport).toEqualTypeOf<'rdma' | 'shm' | 'tcp'>()
  const many = await connect(['shm://shop'], { balance: 'least-busy' })
  // @ts-expect-error Several servers are no single peer.
  many.region('table', 'r')
}

export function definitions(): void {
  // @ts-expect-error There is no such type of field.
  struct({ id: 'u128' })
  // @ts-expect-error A one-way message is not streamed.
  oneway(stream(bytes()))
  // @ts-expect-error A payload is a schema or a codec.
  method(String, value())
  // @ts-expect-error Conflating needs a key.
  topic<number>().subscribe({ onLag: 'conflate' })
  // @ts-expect-error The message has the wrong type.
  topic<number>().publish('text')
}

export function handlersApart(): void {
  const price: Handler<typeof shop, 'price', { id: number }> = ({ item }, call) => {
    if (item === '') throw call.error('soldOut', 'for good')
    return call.peer.auth.id
  }
  expectTypeOf(testClient(shop, { price }, { auth: { id: 1 } })).toExtend<Client<typeof shop>>()
  testClient(shop, { measure: (count) => 'x'.repeat(count) })
  // @ts-expect-error The handler needs another kind of auth.
  testClient(shop, { price }, { auth: 'ada' })
  // @ts-expect-error The result has the wrong type.
  testClient(shop, { price: () => 'free' })
  // @ts-expect-error There is no such method.
  expectTypeOf<Handler<typeof shop, 'prize'>>()
}

export function batches(): Partial<Handlers<typeof shop>>[] {
  return [
    {
      price: batched(async (_, calls) => calls.map((call) => call.remainingMs || call.error('soldOut', 'for good')), {
        key: ({ item }) => item,
      }),
      log: batched((lengths) => void expectTypeOf(lengths).toEqualTypeOf<number[]>()),
    },
    { price: batched((orders) => new Float32Array(orders.length)) },
    // @ts-expect-error The results have the wrong type.
    { price: batched((orders) => orders.map(() => 'free')) },
    // @ts-expect-error The results are missing.
    { price: batched(() => {}) },
  ]
}
