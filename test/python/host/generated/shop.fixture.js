// A contract with every kind of method and payload.
import { bytes, dict, list, method, oneOf, oneway, optional, service, stream, struct, tensor, value } from 'rdma-rpc'
import { z } from 'zod'

const Item = struct({
  id: 'u64',
  name: 'string',
  price: 'f32',
  added: 'date',
  photo: 'bytes',
  vector: 'f32[]',
  state: oneOf('open', 'sold'),
  note: optional('string'),
  stock: dict(list(struct({ count: 'u16', isNear: optional('bool') }))),
  payment: oneOf({ card: struct({ digits: 'string' }), credit: 'u32' }),
  extra: value(),
})
const Count = struct({ count: 'u32' })
const Step = z.object({
  at: z.date().nullable(),
  get next() {
    return z.array(Step).optional()
  },
})
const Plan = z.object({
  title: z.string(),
  size: z.int().default(1),
  level: z.enum(['low', 'high']),
  step: Step,
  shape: z.discriminatedUnion('kind', [
    z.object({ kind: z.literal('circle'), radius: z.number() }),
    z.object({ kind: z.literal('line'), ends: z.tuple([z.number(), z.number()]) }),
  ]),
  labels: z.record(z.string(), z.boolean()).optional(),
  both: z.intersection(z.object({ a: z.string() }), z.object({ b: z.literal([1, 2, null]) })).optional(),
  json: z.json().optional(),
})
const text = {
  id: 'text',
  encode: (message) => Buffer.from(message),
  decode: (message) => Buffer.from(message).toString(),
}

export const Shop = service('Shop', {
  put: method(Item, Item, { idempotent: true, errors: { SOLD_OUT: Count } }),
  list: method(value(), list('string')),
  watch: method(Count, stream(Count), { errors: { closed: z.object({ until: z.string() }) } }),
  sum: method(stream(Count), Count),
  double: method(stream(Count), stream(Count)),
  tell: oneway(optional(Count)),
  plan: method(Plan, Step),
  classify: method(
    struct({ image: tensor({ type: 'float32', dims: [null, 2] }), masks: optional(list(tensor({ type: 'bool' }))) }),
    tensor(),
  ),
  reverse: method(bytes(), bytes()),
  shout: method(text, text),
})
