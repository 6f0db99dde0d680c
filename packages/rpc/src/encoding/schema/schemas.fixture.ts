import fc from 'fast-check'
import { encodingOf } from '../codec.js'
import { anyValues } from '../msgpack/values.fixture.js'
import { TestRegion } from '../wire.fixture.js'
import { choiceOf, collectionOf, optionalOf, structOf } from './builders.js'
import { generateReader } from './generated-reader.js'
import { generateWriter } from './generated-writer.js'
import { leaves } from './leaves.js'
import { readerOf } from './record-reader.js'
import { writerOf } from './record-writer.js'
import type { SchemaEncoding } from './schema-encoding.js'
import type { Type } from './type.js'

/** Each writes one type, and reads it as another. */
export const coders = {
  generated: (written: Type, wanted = written) => ({
    write: generateWriter(written),
    read: generateReader(written, wanted),
  }),
  interpreted: (written: Type, wanted = written) => ({ write: writerOf(written), read: readerOf(written, wanted) }),
}

export const typeOf = (schema): Type => (encodingOf(schema) as SchemaEncoding).type

const whole = (min, max) => fc.integer({ min, max })
const commonValues = {
  bool: fc.boolean(),
  u8: whole(0, 255),
  u16: whole(0, 65535),
  u32: whole(0, 2 ** 32 - 1),
  i8: whole(-128, 127),
  i16: whole(-32768, 32767),
  i32: fc.integer(),
  u64: fc.bigInt({ min: 0n, max: 2n ** 64n - 1n }),
  i64: fc.bigInt({ min: -(2n ** 63n), max: 2n ** 63n - 1n }),
  f32: fc.float(),
  f64: fc.double(),
  string: fc.oneof(
    fc.string({ maxLength: 60, size: 'max' }),
    fc.string({ unit: 'binary', maxLength: 150, size: 'max' }),
    fc.tuple(fc.string({ maxLength: 33, size: 'max' }), fc.constantFrom('é', '\ufeff')).map((parts) => parts.join('')),
  ),
  bytes: fc.uint8Array({ maxLength: 120, size: 'max' }),
  'u32[]': fc.uint32Array(),
  'i32[]': fc.int32Array().map((array) => array.subarray(1)),
  'f32[]': fc.float32Array(),
  'f64[]': fc.float64Array(),
}
const codeLikeNames = [
  '__proto__',
  'constructor',
  '"]);throw 1;//',
  '`',
  '\n',
  '\u2028',
  '',
  '0',
  '1023',
  'value0',
  '\ud800',
]
export const names = fc.oneof(fc.string(), fc.constantFrom(...codeLikeNames))

const leafValues = {
  ...commonValues,
  string: fc.oneof(
    commonValues.string,
    fc.string({ unit: fc.constantFrom('a', 'é', '\0'), maxLength: 300, size: 'max' }),
  ),
  date: fc.date({ noInvalidDate: true }),
  'i8[]': fc.int8Array(),
  'u8clamped[]': fc.uint8ClampedArray(),
  'u16[]': fc.uint16Array(),
  'i16[]': fc.int16Array(),
  'u64[]': fc.bigUint64Array(),
  'i64[]': fc.bigInt64Array(),
  region: fc.nat(255).map((id) => new TestRegion(id)),
  value: anyValues,
}

export const types: fc.Arbitrary<Type> = fc.letrec((tie) => {
  const members = (minLength: number) =>
    fc.uniqueArray(fc.record({ name: names, type: tie('type') }), {
      minLength,
      maxLength: 5,
      selector: ({ name }) => name,
    })
  return {
    type: fc.oneof(
      tie('required'),
      tie('required'),
      fc.record({ kind: fc.constant('optional'), item: tie('required') }),
    ),
    required: fc.oneof(
      { maxDepth: 3 },
      fc.constantFrom(...Object.keys(leafValues), 'string', 'string', 'u8').map((name) => leaves.get(name)),
      fc.record({ kind: fc.constant('enum'), names: fc.uniqueArray(names, { minLength: 1 }) }),
      { arbitrary: fc.record({ kind: fc.constant('struct'), members: members(0) }), weight: 3 },
      fc.record({ kind: fc.constant('union'), members: members(1) }),
      fc.record({ kind: fc.constantFrom('list', 'dict'), item: tie('type') }),
    ),
  }
}).type

export function valuesOf(type: Type): fc.Arbitrary<unknown> {
  switch (type.kind) {
    case 'struct':
      return fc
        .tuple(...type.members.map((member) => valuesOf(member.type)))
        .map((values) => Object.fromEntries(type.members.map(({ name }, index) => [name, values[index]])))
    case 'union':
      return fc.oneof(...type.members.map(({ name, type }) => valuesOf(type).map((value) => ({ case: name, value }))))
    case 'enum':
      return fc.constantFrom(...type.names)
    case 'optional':
      return fc.option(valuesOf(type.item), { nil: undefined, freq: 3 })
    case 'list':
      return fc.array(valuesOf(type.item), { maxLength: 3 })
    case 'dict': {
      const entries = fc.tuple(
        names.filter((name) => name.isWellFormed()),
        valuesOf(type.item),
      )
      return fc.array(entries, { maxLength: 3 }).map((all) => Object.fromEntries(all))
    }
    default:
      return leafValues[type.name]
  }
}

export const typedValues = types.chain((type) => valuesOf(type).map((value) => ({ type, value })))

export const struct = structOf
export const list = (item: unknown) => collectionOf('list', item)
export const dict = (item: unknown) => collectionOf('dict', item)
export const optional = (type: unknown, fallback?: unknown) => optionalOf(type, fallback)
export const oneOf = (...cases: unknown[]) => choiceOf(cases)
