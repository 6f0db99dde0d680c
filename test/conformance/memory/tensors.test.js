import { method, move, service, struct, Tensor, tensor, value } from 'rdma-rpc'
import { expect, test } from 'vitest'
import { localPair } from '../../support/index.js'
import { failure } from './pair.fixture.js'
import { drained, spanPair } from './spans.fixture.js'

const modelOf = (image) => service('Model', { run: method(struct({ image }), tensor()), any: method(value(), value()) })
const Model = modelOf(tensor({ type: 'float32', dims: [null, 2] }))
const handlers = { run: ({ image }) => image, any: (input) => input }

test.each([0, 1, 2047, 2048, 20_000])('a tensor of %i rows goes there and back, and owns its buffer', async (rows) => {
  const { client } = await localPair(Model, handlers)
  const pixels = Float32Array.from({ length: 2 * rows }, (_, index) => index)
  const image = new Tensor('float32', pixels, [rows, 2])
  for (const received of [await client.run({ image }), ...(await client.any([image, image]))]) {
    expect(received).toBeInstanceOf(Tensor)
    expect([received.type, received.dims, received.data.buffer.byteLength]).toEqual(['float32', [rows, 2], 8 * rows])
    expect(Buffer.from(received.data.buffer).equals(Buffer.from(pixels.buffer))).toBe(true)
  }
})

test("a handler's schema checks a tensor that its caller's allows", async () => {
  const { connection } = await localPair(Model, handlers)
  const lenient = connection.client(modelOf(tensor()))
  expect((await lenient.run({ image: new Tensor('float32', [1, 2], [1, 2]) })).dims).toEqual([1, 2])
  await expect(lenient.run({ image: new Tensor('int8', [1]) })).rejects.toThrow(
    failure(
      'INVALID_ARGUMENT',
      /value\.image must be a float32 .* \[null, 2\], not an int8 tensor with the dims \[1\]/,
    ),
  )
})

test('a tensor whose data is a span or a moved block arrives with a block', async () => {
  const { client, near, far } = await spanPair(handlers, { service: Model })
  const block = await near.alloc(new Uint8Array(Float32Array.of(1, 2, 3, 4).buffer))
  const ofSpan = await client.run({ image: new Tensor('float32', block.subspan(8), [1, 2]) })
  const ofMoved = await client.any(new Tensor('float32', move(block), [2, 2]))
  expect([[...ofSpan.data.view(Float32Array)], [...ofMoved.toFloat32()]]).toEqual([
    [3, 4],
    [1, 2, 3, 4],
  ])
  for (const { data } of [ofSpan, ofMoved]) data.release()
  await drained(near, far)
})

test("a tensor's moved block is released although its call is refused", async () => {
  const { client, near, far } = await spanPair(handlers, { service: Model })
  const image = new Tensor('uint8', move(await near.pool.alloc(64)))
  await expect(client.run({ image })).rejects.toThrow(failure('INVALID_ARGUMENT', /must be a float32 tensor/))
  await drained(near, far)
})
