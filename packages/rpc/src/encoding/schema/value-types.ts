// The types of a schema whose values are embedded in the record as MessagePack.
import { types } from 'node:util'
import { isSpan } from '@rdma-rpc/core'
import { type ArrayKind, isDetached } from '../binary.js'
import { TravelsByReference } from '../context.js'
import { cutShort, describeValue } from '../faults.js'
import type { HeadReader, Read } from '../head-reader.js'
import type { HeadWriter, Write } from '../head-writer.js'
import { checkedTensor, writeRegion, writeSpan, writeTensor, writeView } from '../msgpack/binary-writer.js'
import { kindOfViewNamed } from '../msgpack/format.js'
import { readWholeValue, writeWholeValue } from '../msgpack/value-encoding.js'
import { unreadable, unsendable } from '../path-fault.js'
import type { TensorType } from '../tensor/element-types.js'
import { describeTensor, Tensor } from '../tensor/tensor.js'

interface EmbeddedType {
  readonly write: Write
  readonly read: Read
}

export interface ValueType extends EmbeddedType {
  readonly kind: 'value'
  readonly name: string
  /** For a typed array that this Node.js has. */
  readonly array?: ArrayKind<ArrayBufferView> | undefined
}

/** An option that is undefined allows anything, and so does a dimension that is null. */
export interface TensorFieldType extends EmbeddedType {
  readonly kind: 'tensor'
  readonly element: TensorType | undefined
  readonly dims: readonly (number | null)[] | undefined
}

/** The end of an error's sentence. A tensor is described by its type and shape. */
function mustBe(expects: string, given: unknown): string {
  return `must be ${expects}, not ${given instanceof Tensor ? describeTensor(given.type, given.dims) : describeValue(given)}.`
}

/** The value has its length first, so that a reader can skip a type that it does not know. Returns where it starts. */
export function skipEmbedded(reader: HeadReader): number {
  return reader.take(reader.view.getUint32(reader.take(4), true))
}

/** `expects` completes "it must be …". */
function embedded<T>(
  expects: string,
  accepts: (value: unknown) => boolean,
  writeAccepted: (writer: HeadWriter, value: T) => void,
): EmbeddedType {
  return {
    write(writer, value) {
      if (!accepts(value)) throw unsendable(`it ${mustBe(expects, value)}`)
      const start = writer.advance(4)
      writeAccepted(writer, value as T)
      writer.view.setUint32(start, writer.at - start - 4, true)
    },
    read(reader) {
      const start = skipEmbedded(reader)
      const end = reader.at
      reader.at = start
      const value = readWholeValue(reader)
      if (reader.at !== end) throw cutShort()
      if (accepts(value)) return value
      throw unreadable(mustBe(expects, value))
    },
  }
}

/** A Buffer or another subclass travels as the plain array that the field names. */
function typedArray(name: string, className: string): ValueType {
  const kind = kindOfViewNamed(className) as number
  const type = embedded<ArrayBufferView>(
    `${className.startsWith('I') ? 'an' : 'a'} ${className} that is not detached`,
    (value) =>
      types.isTypedArray(value) &&
      value[Symbol.toStringTag] === className &&
      (value.length > 0 || !isDetached(value.buffer)),
    (writer, array) => writeView(writer, kind, array),
  )
  return { kind: 'value', name, ...type, array: Reflect.get(globalThis, className) }
}

export function anyValueType(name: string): ValueType {
  return { kind: 'value', name, ...embedded('a value', () => true, writeWholeValue) }
}

export const valueTypes: readonly ValueType[] = [
  typedArray('bytes', 'Uint8Array'),
  typedArray('u32[]', 'Uint32Array'),
  typedArray('i32[]', 'Int32Array'),
  typedArray('f32[]', 'Float32Array'),
  typedArray('f64[]', 'Float64Array'),
  typedArray('i8[]', 'Int8Array'),
  typedArray('u8clamped[]', 'Uint8ClampedArray'),
  typedArray('u16[]', 'Uint16Array'),
  typedArray('i16[]', 'Int16Array'),
  typedArray('u64[]', 'BigUint64Array'),
  typedArray('i64[]', 'BigInt64Array'),
  typedArray('f16[]', 'Float16Array'),
  { kind: 'value', name: 'region', ...embedded('a region', (it) => it instanceof TravelsByReference, writeRegion) },
  { kind: 'value', name: 'span', ...embedded('a span of a pool', isSpan, writeSpan) },
  anyValueType('value'),
]

export function tensorFieldType(element: TensorFieldType['element'], dims: TensorFieldType['dims']): TensorFieldType {
  const accepts = (value: unknown): boolean =>
    value instanceof Tensor &&
    (element === undefined || value.type === element) &&
    (dims === undefined ||
      (dims.length === value.dims.length && dims.every((dim, axis) => dim === null || dim === value.dims[axis])))
  const { write, read } = embedded(describeTensor(element, dims), accepts, writeTensor)
  return { kind: 'tensor', element, dims, write: (writer, value) => write(writer, asTensor(value)), read }
}

/** Any object with a tensor's properties will do, such as onnxruntime-node's. */
function asTensor(value: unknown): unknown {
  const isObject = typeof value === 'object' && value !== null
  return isObject && 'type' in value && 'data' in value && 'dims' in value ? checkedTensor(value) : value
}
