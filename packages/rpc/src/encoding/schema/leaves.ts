// The types that a schema names by a string.
import { types } from 'node:util'
import type { Read } from '../head-reader.js'
import type { Write } from '../head-writer.js'
import { misfit } from '../path-fault.js'
import { readText, writeText } from './record-parts.js'
import { type ValueType, valueTypes } from './value-types.js'

/** The rest of the names of DataView's methods for a type. */
type Accessor = `${'Uint' | 'Int'}${8 | 16 | 32}` | `Big${'Uint' | 'Int'}64` | `Float${32 | 64}`

interface NamedType {
  readonly name: string
  readonly write: Write
  readonly read: Read
}

export interface NumberType extends NamedType {
  readonly kind: 'scalar'
  readonly accessor: Accessor
  readonly size: number
  /** Completes "it must be …". */
  readonly expects: string
  accepts(value: unknown): boolean
  /** The range within which it holds every integer. */
  readonly integers: readonly [min: number, max: number]
}

export type Leaf = NumberType | (NamedType & { readonly kind: 'scalar' | 'text' }) | ValueType

function number(
  name: string,
  accessor: Accessor,
  expects: string,
  accepts: NumberType['accepts'],
  integers: NumberType['integers'],
): NumberType {
  const size = globalThis[`${accessor}Array`].BYTES_PER_ELEMENT
  const get: (at: number, isLittleEndian: true) => unknown = DataView.prototype[`get${accessor}`]
  const set: (at: number, value: never, isLittleEndian: true) => void = DataView.prototype[`set${accessor}`]
  const write: Write = (writer, value) => {
    if (!accepts(value)) throw misfit(expects, value)
    const at = writer.advance(size)
    set.call(writer.view, at, value as never, true)
  }
  const read: Read = (reader) => get.call(reader.view, reader.take(size), true)
  return { kind: 'scalar', name, accessor, size, expects, accepts, integers, write, read }
}

// V8 inlines tests as short as these however many a struct has.

function unsigned(bits: 8 | 16 | 32): NumberType {
  const max = 2 ** bits - 1
  const accepts = (value: unknown) => typeof value === 'number' && (value & max) >>> 0 === value
  return number(`u${bits}`, `Uint${bits}`, `a whole number from 0 to ${max}`, accepts, [0, max])
}

function signed(bits: 8 | 16 | 32): NumberType {
  const [shift, max] = [32 - bits, 2 ** (bits - 1) - 1]
  const accepts = (value: unknown) => typeof value === 'number' && (value << shift) >> shift === value
  return number(`i${bits}`, `Int${bits}`, `a whole number from ${-max - 1} to ${max}`, accepts, [-max - 1, max])
}

const isU64 = (value: unknown) => typeof value === 'bigint' && BigInt.asUintN(64, value) === value
const isI64 = (value: unknown) => typeof value === 'bigint' && BigInt.asIntN(64, value) === value
const isF64 = (value: unknown) => typeof value === 'number'
const isF32 = (value: unknown) => isF64(value) && (Number.isFinite(Math.fround(value)) || !Number.isFinite(value))

const numberTypes = [
  ...([8, 16, 32] as const).map(unsigned),
  ...([8, 16, 32] as const).map(signed),
  number('u64', 'BigUint64', 'a bigint from 0 to 2^64 - 1', isU64, [0, 2 ** 64]),
  number('i64', 'BigInt64', 'a bigint from -2^63 to 2^63 - 1', isI64, [-(2 ** 63), 2 ** 63]),
  number('f32', 'Float32', 'a number within the range of a 32-bit float', isF32, [-(2 ** 24), 2 ** 24]),
  number('f64', 'Float64', 'a number', isF64, [-(2 ** 53), 2 ** 53]),
]

const bool: Leaf = {
  kind: 'scalar',
  name: 'bool',
  write(writer, value) {
    if (typeof value !== 'boolean') throw misfit('true or false', value)
    writer.byte(value ? 1 : 0)
  },
  read: (reader) => reader.view.getUint8(reader.take(1)) !== 0,
}

const date: Leaf = {
  kind: 'scalar',
  name: 'date',
  write(writer, value) {
    if (!(value instanceof Date || types.isDate(value))) throw misfit('a Date', value)
    const milliseconds = value.getTime()
    const at = writer.advance(8)
    writer.view.setFloat64(at, milliseconds, true)
  },
  read: (reader) => new Date(reader.view.getFloat64(reader.take(8), true)),
}

const allLeaves: readonly Leaf[] = [
  bool,
  ...numberTypes,
  date,
  { kind: 'text', name: 'string', write: writeText, read: readText },
  ...valueTypes,
]

export const leaves: ReadonlyMap<string, Leaf> = new Map(allLeaves.map((leaf) => [leaf.name, leaf]))
