// Compiled, never run: each line is a claim about the types of schemas.
import {
  bytes,
  type Client,
  type Codec,
  dict,
  type Handlers,
  type Infer,
  type InferInput,
  list,
  method,
  oneOf,
  optional,
  type RemoteRegion,
  service,
  struct,
  value,
} from 'rdma-rpc'
import { expectTypeOf } from 'vitest'
import { z } from 'zod'

const Order = struct({
  id: 'u64',
  placedAt: 'date',
  state: oneOf('open', 'paid'),
  customer: struct({ name: 'string', email: optional('string') }),
  lines: list(struct({ price: 'f64', count: optional('u16', 1) })),
  notes: dict('string'),
  payment: oneOf({ card: struct({ last4: 'string' }), cash: 'bool' }),
  extra: value<Set<number>>(),
  photo: bytes(),
  depths: 'i16[]',
  at: 'region',
})

expectTypeOf<Infer<typeof Order>>().toEqualTypeOf<{
  id: bigint
  placedAt: Date
  state: 'open' | 'paid'
  customer: { name: string; email?: string | undefined }
  lines: { price: number; count: number }[]
  notes: Record<string, string>
  payment: { case: 'card'; value: { last4: string } } | { case: 'cash'; value: boolean }
  extra: Set<number>
  photo: Uint8Array
  depths: Int16Array
  at: RemoteRegion
}>()
expectTypeOf<InferInput<typeof Order>['lines']>().toEqualTypeOf<
  readonly { price: number; count?: number | undefined }[]
>()

const length = z.string().transform((text) => text.length)
expectTypeOf<[InferInput<typeof length>, Infer<typeof length>]>().toEqualTypeOf<[string, number]>()

declare const parsed: Codec<string, URL>
const shop = service('shop', { search: method(list(Order), list(Order)), parse: method(parsed, parsed) })

export const handlers: Handlers<typeof shop> = { search: (orders) => orders, parse: (url) => url.href }

export function callers(client: Client<typeof shop>, order: InferInput<typeof Order>): void {
  expectTypeOf(client.search([order])).toEqualTypeOf<Promise<Infer<typeof Order>[]>>()
  expectTypeOf(client.parse('a:b')).toEqualTypeOf<Promise<URL>>()
  // @ts-expect-error: no such state
  client.search([{ ...order, state: 'lost' }])
  // @ts-expect-error: the value of another case
  client.search([{ ...order, payment: { case: 'card', value: true } }])
}

// @ts-expect-error: no such type
list('text')
// @ts-expect-error: the default has another type
optional('u8', 'one')
