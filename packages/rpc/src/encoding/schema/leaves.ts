// The types that a schema names by a string.
import { types } from 'node:util'
import { type ValueType, valueTypes } from './value-types.js'

interface NamedType {
  readonly name: string
  /** Completes "it must be …". */
  readonly expects: string
}

export interface ScalarType<T = unknown> extends NamedType {
  readonly kind: 'scalar'
  readonly size: number
  accepts(value: unknown): boolean
  /** For a number: the range within which it holds every integer. */
  readonly integers: readonly [min: number, max: number] | undefined
  write(view: DataView, at: number, value: T): void
  read(view: DataView, at: number): T
}

export interface TextType extends NamedType {
  readonly kind: 'text'
}

export type Leaf = ScalarType | TextType | ValueType

function scalar<T>(
  name: string,
  size: number,
  expects: string,
  accepts: ScalarType<T>['accepts'],
  write: ScalarType<T>['write'],
  read: ScalarType<T>['read'],
  integers?: ScalarType['integers'],
): ScalarType<T> {
  return { kind: 'scalar', name, size, expects, accepts, write, read, integers }
}

export const textType: TextType = {
  kind: 'text',
  name: 'string',
  expects: 'a string without lone surrogates',
}

// Each type has functions of its own, not shared closures, so that V8 can inline them into a schema's code.
const scalarTypes: readonly ScalarType[] = [
  scalar<boolean>(
    'bool',
    1,
    'true or false',
    (value) => typeof value === 'boolean',
    (view, at, value) => view.setUint8(at, Number(value)),
    (view, at) => view.getUint8(at) !== 0,
  ),
  scalar<number>(
    'u8',
    1,
    'a whole number from 0 to 255',
    (value) => typeof value === 'number' && (value & 0xff) === value,
    (view, at, value) => view.setUint8(at, value),
    (view, at) => view.getUint8(at),
    [0, 255],
  ),
  scalar<number>(
    'u16',
    2,
    'a whole number from 0 to 65535',
    (value) => typeof value === 'number' && (value & 0xffff) === value,
    (view, at, value) => view.setUint16(at, value, true),
    (view, at) => view.getUint16(at, true),
    [0, 65535],
  ),
  scalar<number>(
    'u32',
    4,
    'a whole number from 0 to 4294967295',
    (value) => typeof value === 'number' && value >>> 0 === value,
    (view, at, value) => view.setUint32(at, value, true),
    (view, at) => view.getUint32(at, true),
    [0, 2 ** 32 - 1],
  ),
  scalar<number>(
    'i8',
    1,
    'a whole number from -128 to 127',
    (value) => typeof value === 'number' && (value << 24) >> 24 === value,
    (view, at, value) => view.setInt8(at, value),
    (view, at) => view.getInt8(at),
    [-128, 127],
  ),
  scalar<number>(
    'i16',
    2,
    'a whole number from -32768 to 32767',
    (value) => typeof value === 'number' && (value << 16) >> 16 === value,
    (view, at, value) => view.setInt16(at, value, true),
    (view, at) => view.getInt16(at, true),
    [-32768, 32767],
  ),
  scalar<number>(
    'i32',
    4,
    'a whole number from -2147483648 to 2147483647',
    (value) => typeof value === 'number' && (value | 0) === value,
    (view, at, value) => view.setInt32(at, value, true),
    (view, at) => view.getInt32(at, true),
    [-(2 ** 31), 2 ** 31 - 1],
  ),
  scalar<bigint>(
    'u64',
    8,
    'a bigint from 0 to 2^64 - 1',
    (value) => typeof value === 'bigint' && BigInt.asUintN(64, value) === value,
    (view, at, value) => view.setBigUint64(at, value, true),
    (view, at) => view.getBigUint64(at, true),
    [0, 2 ** 64],
  ),
  scalar<bigint>(
    'i64',
    8,
    'a bigint from -2^63 to 2^63 - 1',
    (value) => typeof value === 'bigint' && BigInt.asIntN(64, value) === value,
    (view, at, value) => view.setBigInt64(at, value, true),
    (view, at) => view.getBigInt64(at, true),
    [-(2 ** 63), 2 ** 63],
  ),
  scalar<number>(
    'f32',
    4,
    'a number within the range of a 32-bit float',
    (value) => typeof value === 'number' && (Number.isFinite(Math.fround(value)) || !Number.isFinite(value)),
    (view, at, value) => view.setFloat32(at, value, true),
    (view, at) => view.getFloat32(at, true),
    [-(2 ** 24), 2 ** 24],
  ),
  scalar<number>(
    'f64',
    8,
    'a number',
    (value) => typeof value === 'number',
    (view, at, value) => view.setFloat64(at, value, true),
    (view, at) => view.getFloat64(at, true),
    [-(2 ** 53), 2 ** 53],
  ),
  scalar<Date>(
    'date',
    8,
    'a Date',
    (value) => value instanceof Date || types.isDate(value),
    (view, at, value) => view.setFloat64(at, value.getTime(), true),
    (view, at) => new Date(view.getFloat64(at, true)),
  ),
]

export const leaves: ReadonlyMap<string, Leaf> = new Map(
  [...scalarTypes, textType, ...valueTypes].map((leaf) => [leaf.name, leaf]),
)
