import fc from 'fast-check'
import { Packr } from 'msgpackr'
import { TestRegion } from '../wire.fixture.js'
import { isPlainText, isReservedKey } from './format.js'

const edges = [0, 5, 7, 8, 15, 16, 31, 32, 53].flatMap((bits) => [-1, 0, 1].map((step) => 2 ** bits + step))
const numbers = fc.oneof(fc.integer(), fc.double(), fc.constantFrom(...edges, ...edges.map((edge) => -edge)))
const lengths = fc.constantFrom(0, 12, 13, 15, 16, 17, 31, 32, 33, 63, 64, 255, 256)
const texts = fc.oneof(
  fc.string({ maxLength: 40, size: 'max' }),
  fc.string({ unit: 'binary' }),
  fc.tuple(lengths, fc.constantFrom('a', 'é', '€', '😀')).map(([length, last]) => 'x'.repeat(length) + last),
)
const plainTexts = texts.filter(isPlainText)
const depth = { maxDepth: 4 }
const objectOf = (keys: fc.Arbitrary<string>, values: fc.Arbitrary<unknown>, maxLength: number) =>
  fc.array(fc.tuple(keys, values), { maxLength, size: 'max' }).map((entries) => Object.fromEntries(entries))

const plainKeys = plainTexts.filter((key) => !isReservedKey(key))
const plainLeaves = fc.oneof(
  fc.constantFrom(null, true, false),
  numbers.filter((number) => !Object.is(number, -0)),
  fc.bigInt({ min: -(2n ** 63n), max: 2n ** 64n - 1n }),
  plainTexts,
)

/** What msgpackr carries unchanged. */
export const plainValues = fc.letrec((tie) => ({
  value: fc.oneof(
    depth,
    plainLeaves,
    fc.array(tie('value'), { maxLength: 4 }),
    objectOf(plainKeys, tie('value'), 4),
    fc.array(plainLeaves, { maxLength: 20, size: 'max' }),
    objectOf(plainKeys, plainLeaves, 20),
  ),
})).value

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
)

/** Everything that can travel. */
export const anyValues = fc.letrec((tie) => ({
  value: fc.oneof(
    depth,
    fc.oneof(
      plainLeaves,
      awkwardTexts,
      binaries,
      fc.constantFrom(undefined, -0),
      fc.bigInt(),
      fc.date({ noInvalidDate: true }),
      fc.nat(255).map((id) => new TestRegion(id)),
    ),
    fc.array(tie('value'), { maxLength: 4 }),
    objectOf(awkwardTexts, tie('value'), 4),
    objectOf(awkwardTexts, tie('value'), 2).map((object) => Object.setPrototypeOf(object, null)),
    fc.array(fc.tuple(tie('value'), tie('value')), { maxLength: 3 }).map((entries) => new Map(entries)),
    fc.array(tie('value'), { maxLength: 3 }).map((members) => new Set(members)),
  ),
})).value

const packr = new Packr({ useRecords: false, variableMapSize: true })

/** A message made by hand, with that many zero bytes of binary data. */
export function withSideTable(body: unknown, patch: unknown, dataBytes = 0) {
  const packed = packr.pack([body, patch])
  const end = 8 + packed.length
  const message = Buffer.alloc(dataBytes === 0 ? end : Math.ceil(end / 8) * 8 + dataBytes)
  message[0] = 0xc1
  message.writeUInt32LE(packed.length, 4)
  message.set(packed, 8)
  return message
}
