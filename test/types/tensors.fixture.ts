import { type Block, type Infer, type InferInput, optional, type Span, struct, Tensor, tensor, value } from 'rdma-rpc'
import { expectTypeOf } from 'vitest'

const image = tensor({ type: 'float32', dims: [null, 3] })
const any = tensor()
const inBlocks = tensor<'float32', Block>({ type: 'float32' })
const ofSpans = value<{ image: Tensor<'float32', Span> }>()

export function tensors(span: Span, received: Infer<typeof any>, unknown: unknown) {
  expectTypeOf<Infer<typeof image>['data']>().toEqualTypeOf<Float32Array>()
  expectTypeOf<Infer<typeof inBlocks>['data']>().toEqualTypeOf<Block>()
  expectTypeOf<Infer<typeof ofSpans>['image']['data']>().toEqualTypeOf<Block>()
  expectTypeOf(new Tensor('int64', [1n]).data).toEqualTypeOf<BigInt64Array>()
  if (received.type === 'bfloat16') expectTypeOf(received.data).toEqualTypeOf<Uint16Array>()
  if (unknown instanceof Tensor) expectTypeOf(unknown.toFloat32()).toEqualTypeOf<Float32Array>()
  any.encode(new Tensor(received.type, received.data, received.dims))
  image.encode(new Tensor('float32', span, [1, 3]))
  image.encode({ type: 'float32', data: new Float32Array(3), dims: [1, 3] })
  // @ts-expect-error: the data is of another type
  image.encode(new Tensor('float32', new Int32Array(3), [1, 3]))
  // @ts-expect-error: the tensor is of another type
  image.encode(new Tensor('int32', new Int32Array(3), [1, 3]))
}

const entry = struct({ driver: 'string', constructor: optional('string') })
export const withoutConstructor: InferInput<typeof entry> = { driver: 'A' }
