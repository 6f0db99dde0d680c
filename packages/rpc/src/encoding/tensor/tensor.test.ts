import assert from 'node:assert'
import { describe, expect, it } from 'vitest'
import { valueEncoding } from '../msgpack/value-encoding.js'
import { tensorOf as tensor } from '../schema/builders.js'
import { coders, optional, struct, typeOf } from '../schema/schemas.fixture.js'
import { detach, encode, roundTrip, roundTripAttached } from '../wire.fixture.js'
import { elementArrays, tensorTypes } from './element-types.js'
import { Tensor } from './tensor.js'

const invalid = (text) => expect.objectContaining({ code: 'INVALID_ARGUMENT', message: expect.stringContaining(text) })

it.each(tensorTypes)('a %s tensor of any rank travels in a value, and owns its buffer', (type) => {
  for (const dims of [[], [0], [2, 0, 3], [5], [2, 3, 40]]) {
    const length = dims.reduce((product, dim) => product * dim, 1)
    const data = new elementArrays[type](length + 1).subarray(1)
    new Uint8Array(data.buffer).fill(1)
    const sent = { within: [new Tensor(type, data, dims)] }
    for (const received of [roundTrip(valueEncoding, sent), roundTripAttached(valueEncoding, sent)]) {
      assert.deepStrictEqual(received, sent)
      expect(received.within[0].data.buffer.byteLength).toBe(data.byteLength)
    }
  }
})

it.each([
  ['float16', [0x3c00, 0xc000, 0x7bff, 1, 0x8000, 0x7c00, 0x7c01], [1, -2, 65504, 2 ** -24, -0, Infinity, NaN]],
  ['bfloat16', [0x3f80, 0xc049, 1, 0xff80, 0x7fc0], [1, -3.140625, 2 ** -133, -Infinity, NaN]],
  ['float8_e4m3fn', [0x38, 0x78, 0x7e, 1, 0x7f, 0xff], [1, 256, 448, 2 ** -9, NaN, NaN]],
  ['float8_e5m2', [0x3c, 0x7b, 1, 0xfc, 0x7d], [1, 57344, 2 ** -16, -Infinity, NaN]],
  ['int64', [-3n, 2n ** 40n], [-3, 2 ** 40]],
  ['bool', [0, 1], [0, 1]],
  ['float64', [0.1], [Math.fround(0.1)]],
])('toFloat32 gives the numbers of a %s tensor', (type, elements, numbers) => {
  expect([...new Tensor(type, elementArrays[type].from(elements)).toFloat32()]).toEqual(numbers)
})

describe('the constructor', () => {
  it('takes what those of onnxruntime take', () => {
    expect(new Tensor('int64', [1, 2n], [2, 1]).data).toEqual(BigInt64Array.of(1n, 2n))
    expect(new Tensor('bool', [true, false])).toMatchObject({ data: Uint8Array.of(1, 0), dims: [2] })
    expect(new Tensor('uint8', Uint8ClampedArray.of(9), []).data).toEqual(Uint8Array.of(9))
  })

  it.each([
    [['float', new Float32Array(1)], 'must be one of bool, uint8,'],
    [['float32', new Float64Array(1)], 'must be a Float32Array or a span, not an instance of Float64Array'],
    [['float16', [1]], 'must be a Uint16Array of its bits'],
    [['uint8', [1, 256]], 'Element 1 of the data is 256, which a uint8 tensor cannot hold'],
    [['int32', [0.5]], 'Element 0 of the data is 0.5'],
    [['int8', new Int8Array(5), [2, 3]], 'an int8 tensor with the dims [2, 3] must have 6 elements, not 5'],
    [['int8', new Int8Array(1), [-1, -1]], 'whole numbers from 0 to 4294967295, not [-1, -1]'],
    [['int8', new Int8Array(1), new Array(65).fill(1)], 'at most 64'],
    [['int8', detach(new Int8Array(1)), [0]], 'its buffer is detached'],
  ])('refuses a misfit (%#)', (parts, text) => {
    expect(() => new Tensor(...parts)).toThrow(invalid(text))
  })
})

it('a tensor that was changed after it was made is refused with its path', () => {
  const changed = new Tensor('int8', new Int8Array(2), [2])
  changed.dims.push(2)
  expect(() => encode(valueEncoding, { changed })).toThrow(invalid('Cannot send value.changed: The data of an int8'))
})

describe.each(Object.entries(coders))('tensor() in the %s coder', (_, create) => {
  const images = typeOf(struct({ image: tensor({ type: 'float32', dims: [null, 2] }) }))
  const expected = 'must be a float32 tensor with the dims [null, 2], not'

  it('takes any object with a type, data and dims', () => {
    class Foreign {
      type = 'float32'
      dims = [1, 2]
      get data() {
        return Float32Array.of(1, 2)
      }
    }
    const { image } = roundTrip(create(images), { image: new Foreign() })
    assert.deepStrictEqual(image, new Tensor('float32', Float32Array.of(1, 2), [1, 2]))
  })

  it.each([
    [new Tensor('int32', [1, 2], [1, 2]), 'an int32 tensor with the dims [1, 2].'],
    [new Tensor('float32', [1, 2], [2, 1]), 'a float32 tensor with the dims [2, 1].'],
    [new Tensor('float32', [1, 2]), 'a float32 tensor with the dims [2].'],
  ])('refuses another type or shape at both ends (%#)', (image, came) => {
    expect(() => encode(create(images), { image })).toThrow(invalid(`value.image: it ${expected} ${came}`))
    const fromAny = create(typeOf(struct({ image: tensor() })), images)
    expect(() => roundTrip(fromAny, { image })).toThrow(invalid(`value.image ${expected} ${came}`))
  })

  it('refuses a bare typed array', () => {
    const image = new Float32Array(2)
    expect(() => encode(create(images), { image })).toThrow(invalid(`${expected} an instance of Float32Array`))
  })

  it('gives each value a default of its own', () => {
    const coder = create(typeOf(optional(tensor(), new Tensor('int8', [1]))))
    roundTrip(coder, undefined).data[0] = 2
    assert.deepStrictEqual(roundTrip(coder, undefined), new Tensor('int8', [1]))
  })
})

it.each([
  ['float32', 'takes options such as'],
  [{ dtype: 'float32' }, 'has no option "dtype"'],
  [{ type: 'f32' }, 'must be one of bool'],
  [{ dims: [-1, 3] }, 'or null for any length'],
])('tensor(%j) is refused', (options, text) => {
  expect(() => tensor(options)).toThrow(invalid(text))
})
