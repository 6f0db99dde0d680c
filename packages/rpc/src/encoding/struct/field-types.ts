/// <reference lib="es2024.string" />
import { types } from 'node:util'
import type { ByteView } from '@rdma-rpc/core'
import { type ArrayKind, bytesOf, isDetached } from '../binary.js'
import type { BinaryReader } from '../binary-section.js'
import { textBound, writeText } from '../text.js'

/** The field types of `struct()`, and the values that each takes. */
export interface FieldTypes {
  bool: boolean
  u8: number
  u16: number
  u32: number
  i8: number
  i16: number
  i32: number
  u64: bigint
  i64: bigint
  f32: number
  f64: number
  string: string
  bytes: Uint8Array
  'u32[]': Uint32Array
  'i32[]': Int32Array
  'f32[]': Float32Array
  'f64[]': Float64Array
}

interface CheckedType {
  /** Completes "it must be …". */
  readonly expects: string
  /** Its share of the fixed part. */
  readonly size: number
  accepts(value: unknown): boolean
}

export interface FixedType<T = unknown> extends CheckedType {
  readonly variable: false
  write(view: DataView, at: number, value: T): void
  read(view: DataView, at: number): T
}

/** Its length in bytes is in the fixed part, and its content follows that. */
export interface VariableType<T = unknown> extends CheckedType {
  readonly variable: true
  /** The size of an element, to which the content is aligned within the message. */
  readonly alignment: number
  /** At least the size of the content. */
  bound(value: T): number
  /** Returns where the content ends. */
  write(memory: ByteView, at: number, value: T): number
  /** The content, without a copy where that is possible. */
  content(value: T): Uint8Array
  read(contents: BinaryReader, length: number): T
}

export type FieldType<T = unknown> = FixedType<T> | VariableType<T>

function fixed<T>(
  size: number,
  expects: string,
  accepts: FixedType<T>['accepts'],
  write: FixedType<T>['write'],
  read: FixedType<T>['read'],
): FixedType<T> {
  return { variable: false, size, expects, accepts, write, read }
}

const isAttached = (array: ArrayBufferView & { length: number }) => array.length > 0 || !isDetached(array.buffer)

function typedArray<T extends ArrayBufferView & { length: number }>(
  kind: ArrayKind<T> & { name: string },
  isKind: (value: unknown) => value is T,
): VariableType<T> {
  return {
    variable: true,
    size: 4,
    alignment: kind.BYTES_PER_ELEMENT,
    expects: `${kind.name.startsWith('I') ? 'an' : 'a'} ${kind.name} that is not detached`,
    accepts: (value) => isKind(value) && isAttached(value),
    bound: (value) => value.byteLength,
    write(memory, at, value) {
      const content = bytesOf(value)
      memory.bytes.set(content, at)
      return at + content.length
    },
    content: bytesOf,
    read: (contents, length) => contents.array(kind, length, kind.BYTES_PER_ELEMENT),
  }
}

// Each type has functions of its own, not shared closures, so that V8 can inline them into a struct's code.
export const fieldTypes: { readonly [K in keyof FieldTypes]: FieldType<FieldTypes[K]> } = {
  bool: fixed(
    1,
    'true or false',
    (value) => typeof value === 'boolean',
    (view, at, value) => view.setUint8(at, value ? 1 : 0),
    (view, at) => view.getUint8(at) !== 0,
  ),
  u8: fixed(
    1,
    'a whole number from 0 to 255',
    (value) => typeof value === 'number' && (value & 0xff) === value,
    (view, at, value) => view.setUint8(at, value),
    (view, at) => view.getUint8(at),
  ),
  u16: fixed(
    2,
    'a whole number from 0 to 65535',
    (value) => typeof value === 'number' && (value & 0xffff) === value,
    (view, at, value) => view.setUint16(at, value, true),
    (view, at) => view.getUint16(at, true),
  ),
  u32: fixed(
    4,
    'a whole number from 0 to 4294967295',
    (value) => typeof value === 'number' && value >>> 0 === value,
    (view, at, value) => view.setUint32(at, value, true),
    (view, at) => view.getUint32(at, true),
  ),
  i8: fixed(
    1,
    'a whole number from -128 to 127',
    (value) => typeof value === 'number' && (value << 24) >> 24 === value,
    (view, at, value) => view.setInt8(at, value),
    (view, at) => view.getInt8(at),
  ),
  i16: fixed(
    2,
    'a whole number from -32768 to 32767',
    (value) => typeof value === 'number' && (value << 16) >> 16 === value,
    (view, at, value) => view.setInt16(at, value, true),
    (view, at) => view.getInt16(at, true),
  ),
  i32: fixed(
    4,
    'a whole number from -2147483648 to 2147483647',
    (value) => typeof value === 'number' && (value | 0) === value,
    (view, at, value) => view.setInt32(at, value, true),
    (view, at) => view.getInt32(at, true),
  ),
  u64: fixed(
    8,
    'a bigint from 0 to 2^64 - 1',
    (value) => typeof value === 'bigint' && BigInt.asUintN(64, value) === value,
    (view, at, value) => view.setBigUint64(at, value, true),
    (view, at) => view.getBigUint64(at, true),
  ),
  i64: fixed(
    8,
    'a bigint from -2^63 to 2^63 - 1',
    (value) => typeof value === 'bigint' && BigInt.asIntN(64, value) === value,
    (view, at, value) => view.setBigInt64(at, value, true),
    (view, at) => view.getBigInt64(at, true),
  ),
  f32: fixed(
    4,
    'a number within the range of a 32-bit float',
    (value) => typeof value === 'number' && (Number.isFinite(Math.fround(value)) || !Number.isFinite(value)),
    (view, at, value) => view.setFloat32(at, value, true),
    (view, at) => view.getFloat32(at, true),
  ),
  f64: fixed(
    8,
    'a number',
    (value) => typeof value === 'number',
    (view, at, value) => view.setFloat64(at, value, true),
    (view, at) => view.getFloat64(at, true),
  ),
  string: {
    variable: true,
    size: 4,
    alignment: 1,
    expects: 'a string without lone surrogates',
    accepts: (value) => typeof value === 'string' && value.isWellFormed(),
    bound: textBound,
    write: writeText,
    content: (value) => Buffer.from(value),
    read: (contents, length) => contents.utf8(length),
  },
  bytes: {
    ...typedArray<Uint8Array>(Uint8Array, types.isUint8Array),
    bound: (value) => value.length,
    write(memory: ByteView, at: number, value: Uint8Array) {
      memory.bytes.set(value, at)
      return at + value.length
    },
    read: (contents: BinaryReader, length: number) => contents.bytes(length, 1),
  },
  'u32[]': typedArray<Uint32Array>(Uint32Array, types.isUint32Array),
  'i32[]': typedArray<Int32Array>(Int32Array, types.isInt32Array),
  'f32[]': typedArray<Float32Array>(Float32Array, types.isFloat32Array),
  'f64[]': typedArray<Float64Array>(Float64Array, types.isFloat64Array),
}
