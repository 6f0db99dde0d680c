import fc from 'fast-check'
import { Tensor } from '../tensor/tensor.js'
import { TestRegion } from '../wire.fixture.js'

const edges = [0, 5, 7, 8, 15, 16, 31, 32, 53].flatMap((bits) => [-1, 0, 1].map((step) => 2 ** bits + step))
const numbers = fc.oneof(fc.integer(), fc.double(), fc.constantFrom(...edges, ...edges.map((edge) => -edge)))
const lengths = fc.constantFrom(0, 12, 13, 15, 16, 17, 31, 32, 33, 47, 48, 160, 161, 255, 256, 1023, 1024)
const texts = fc.oneof(
  fc.string({ maxLength: 40, size: 'max' }),
  fc.string({ unit: 'binary' }),
  fc
    .tuple(lengths, fc.constantFrom('a', 'é', '€', '😀', '\ufffd', '\udc00'))
    .map(([length, last]) => 'x'.repeat(length) + last),
)
const depth = { maxDepth: 4 }
const objectOf = (keys: fc.Arbitrary<string>, values: fc.Arbitrary<unknown>, maxLength: number) =>
  fc.array(fc.tuple(keys, values), { maxLength, size: 'max' }).map((entries) => Object.fromEntries(entries))

const plainLeaves = fc.oneof(
  fc.constantFrom(null, true, false),
  numbers,
  fc.bigInt({ min: -(2n ** 63n), max: 2n ** 64n - 1n }),
  texts,
)

/** Long enough to be a run of each kind, or to fall out of one at its last member. */
const longArrays = fc
  .tuple(fc.constantFrom(1, 300, 70_000, -1, 0.5, 2 ** 40), fc.integer({ min: 62, max: 66 }), plainLeaves)
  .map(([item, length, last]) => [...new Array(length).fill(item), last])

const awkwardTexts = fc.oneof(
  texts,
  fc.constantFrom(
    '__proto__',
    'constructor',
    'toJSON',
    'hasOwnProperty',
    'length',
    '0',
    '\ud800',
    'a\udc00',
    '\ufeffa',
  ),
)

const binaries = fc.oneof(
  fc.uint8Array(),
  fc.uint8Array().map((bytes) => Buffer.from(bytes)),
  fc.uint8Array().map((bytes) => bytes.buffer),
  fc.uint8Array({ minLength: 1 }).map((bytes) => new DataView(bytes.buffer, 1)),
  fc.uint8ClampedArray(),
  fc.int8Array(),
  fc.uint16Array(),
  fc.int16Array(),
  fc.uint32Array().map((array) => array.subarray(1)),
  fc.int32Array(),
  fc.float32Array(),
  fc.float64Array(),
  fc.bigUint64Array(),
  fc.bigInt64Array(),
  fc.uint16Array().map((bits) => new Tensor('bfloat16', bits, [1, bits.length])),
)

/** Everything that can travel. */
export const anyValues = fc.letrec((tie) => ({
  value: fc.oneof(
    depth,
    fc.oneof(
      plainLeaves,
      awkwardTexts,
      binaries,
      longArrays,
      fc.constantFrom(undefined, -0),
      fc.bigInt(),
      fc.date({ noInvalidDate: true }),
      fc.nat(255).map((id) => new TestRegion(id)),
    ),
    fc.array(tie('value'), { maxLength: 4 }),
    objectOf(awkwardTexts, tie('value'), 4),
    objectOf(texts, plainLeaves, 20),
    objectOf(awkwardTexts, tie('value'), 2).map((object) => Object.setPrototypeOf(object, null)),
    fc.array(fc.tuple(tie('value'), tie('value')), { maxLength: 3 }).map((entries) => new Map(entries)),
    fc.array(tie('value'), { maxLength: 3 }).map((members) => new Set(members)),
  ),
})).value
