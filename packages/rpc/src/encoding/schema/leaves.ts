/// <reference lib="es2024.string" />
// The types that a schema names by a string.
import { types } from 'node:util'
import { isSpan } from '@rdma-rpc/core'
import { type ArrayKind, isDetached } from '../binary.js'
import { TravelsByReference } from '../encoding.js'

interface NamedType {
  readonly name: string
  /** Completes "it must be …". */
  readonly expects: string
  accepts(value: unknown): boolean
}

export interface ScalarType<T = unknown> extends NamedType {
  readonly kind: 'scalar'
  readonly size: number
  /** For a number: the range within which it holds every integer. */
  readonly integers: readonly [min: number, max: number] | undefined
  write(view: DataView, at: number, value: T): void
  read(view: DataView, at: number): T
}

export interface TextType extends NamedType {
  readonly kind: 'text'
}

/** Its values travel after the record, as `value()` carries them. */
export interface SideType extends NamedType {
  readonly kind: 'side'
  /** In a plan: the reader's schema lacks the field. */
  readonly isDropped?: true
  /** For a typed array. */
  readonly array?: ArrayKind<ArrayBufferView> | undefined
}

export type Leaf = ScalarType | TextType | SideType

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

function typedArray(name: string, className: string): SideType {
  return {
    kind: 'side',
    name,
    expects: `${className.startsWith('I') ? 'an' : 'a'} ${className} that is not detached`,
    accepts: (value) =>
      types.isTypedArray(value) &&
      value[Symbol.toStringTag] === className &&
      (value.length > 0 || !isDetached(value.buffer)),
    // Float16Array is missing before Node 24.
    array: Reflect.get(globalThis, className),
  }
}

export const textType: TextType = {
  kind: 'text',
  name: 'string',
  expects: 'a string without lone surrogates',
  accepts: (value) => typeof value === 'string' && value.isWellFormed(),
}

export function anySideType(name: string): SideType {
  return { kind: 'side', name, expects: 'a value', accepts: () => true }
}

// Each type has functions of its own, not shared closures, so that V8 can inline them into a schema's code.
/** A struct of these alone has the flat layout. */
export const flatLeaves: readonly Leaf[] = [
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
  textType,
  typedArray('bytes', 'Uint8Array'),
  typedArray('u32[]', 'Uint32Array'),
  typedArray('i32[]', 'Int32Array'),
  typedArray('f32[]', 'Float32Array'),
  typedArray('f64[]', 'Float64Array'),
]

const otherLeaves: readonly Leaf[] = [
  typedArray('i8[]', 'Int8Array'),
  typedArray('u8clamped[]', 'Uint8ClampedArray'),
  typedArray('u16[]', 'Uint16Array'),
  typedArray('i16[]', 'Int16Array'),
  typedArray('u64[]', 'BigUint64Array'),
  typedArray('i64[]', 'BigInt64Array'),
  typedArray('f16[]', 'Float16Array'),
  scalar<Date>(
    'date',
    8,
    'a Date',
    (value) => value instanceof Date || types.isDate(value),
    (view, at, value) => view.setFloat64(at, value.getTime(), true),
    (view, at) => new Date(view.getFloat64(at, true)),
  ),
  { kind: 'side', name: 'region', expects: 'a region', accepts: (value) => value instanceof TravelsByReference },
  { kind: 'side', name: 'span', expects: 'a span of a pool', accepts: isSpan },
  anySideType('value'),
]

export const leaves: ReadonlyMap<string, Leaf> = new Map(
  [...flatLeaves, ...otherLeaves].map((leaf) => [leaf.name, leaf]),
)
