// Compiled, never run: each line is a claim about the types of spans in payloads.
import {
  type Block,
  type Call,
  type Client,
  type Handlers,
  isSpan,
  list,
  method,
  move,
  oneway,
  type RemoteRegion,
  type Span,
  type Stream,
  service,
  stream,
  struct,
  value,
} from 'rdma-rpc'
import { expectTypeOf } from 'vitest'
import { z } from 'zod'

type Json = null | string | number | Json[] | { [key: string]: Json }
interface Tree {
  weights: Span
  children: Tree[]
}

const model = service('model', {
  embed: method(value<{ pixels: Span; at: Date; mask?: Span; from: RemoteRegion }>(), value<Span>()),
  layers: method(value<Map<string, [Span, number]>>(), stream(value<readonly Span[]>())),
  checked: method(z.object({ pixels: z.custom<Span>(isSpan) }), z.array(z.custom<Span>(isSpan))),
  packed: method(struct({ id: 'u32', pixels: 'span' }), list('span')),
  tree: oneway(value<Tree>()),
  plain: method(value<Json>(), value<unknown>()),
})

export async function callers(client: Client<typeof model>, block: Block, from: RemoteRegion): Promise<void> {
  expectTypeOf(await client.embed({ pixels: block.subspan(8), at: new Date(), from })).toEqualTypeOf<Block>()
  expectTypeOf(client.layers(new Map([['a', [move(block), 1]]]))).toEqualTypeOf<Stream<readonly Block[]>>()
  expectTypeOf(await client.checked({ pixels: block.subspan(8) })).toEqualTypeOf<Block[]>()
  expectTypeOf(await client.packed({ id: 1, pixels: block.subspan(8) })).toEqualTypeOf<Block[]>()
  // @ts-expect-error Only a whole block can be moved.
  move(block.subspan(8))
}

export const handlers: Handlers<typeof model> = {
  embed(input, call) {
    expectTypeOf(input).toEqualTypeOf<{ pixels: Block; at: Date; mask?: Block; from: RemoteRegion }>()
    return call.keep(input.pixels)
  },
  *layers(layers) {
    expectTypeOf(layers).toEqualTypeOf<Map<string, [Block, number]>>()
    yield []
  },
  checked: ({ pixels }, call) => [move(call.keep(pixels))],
  packed: ({ pixels }) => [move(pixels)],
  tree: ({ children }) => children[0]?.children[0]?.weights.release(),
  plain(input, call) {
    expectTypeOf(input).toEqualTypeOf<Json>()
    expectTypeOf(call).toExtend<Call>()
  },
}

/** A payload whose type is a parameter keeps that type. */
export async function generic<T>(schema: z.ZodType<T, T>, item: T): Promise<T[]> {
  const cache = service('cache', { swap: method(value<T>(), value<T>()), check: method(schema, schema) })
  const double: Pick<Client<typeof cache>, 'swap'> = { swap: async () => item }
  const served: Handlers<typeof cache> = {
    swap(input, call) {
      call.onEnd(() => {})
      return input
    },
    check: (input) => input,
  }
  return [await double.swap(item), await (served as unknown as Client<typeof cache>).check(item)]
}
