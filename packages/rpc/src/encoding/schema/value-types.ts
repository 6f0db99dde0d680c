// The types of a schema whose values are embedded in the record as MessagePack.
import { types } from 'node:util'
import { isSpan, type Span } from '@rdma-rpc/core'
import { type ArrayKind, isDetached } from '../binary.js'
import { TravelsByReference } from '../context.js'
import { describeValue } from '../faults.js'
import type { HeadWriter } from '../head-writer.js'
import { checkedTensor, writeRegion, writeSpan, writeTensor, writeView } from '../msgpack/binary-writer.js'
import { kindOfViewNamed } from '../msgpack/format.js'
import { writeWholeValue } from '../msgpack/value-encoding.js'
import { unsendable } from '../path-fault.js'
import type { TensorType } from '../tensor/element-types.js'
import { describeTensor, Tensor } from '../tensor/tensor.js'

interface EmbeddedType {
  /** Completes "it must be …". */
  readonly expects: string
  accepts(value: unknown): boolean
  /** Refuses a value of another type. */
  write(writer: HeadWriter, value: unknown): void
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
export function mustBe(expects: string, given: unknown): string {
  return `must be ${expects}, not ${given instanceof Tensor ? describeTensor(given.type, given.dims) : describeValue(given)}.`
}

function valueType<T>(
  name: string,
  expects: string,
  accepts: (value: unknown) => boolean,
  writeAccepted: (writer: HeadWriter, value: T) => void,
): ValueType {
  const write = (writer: HeadWriter, value: unknown): void => {
    if (!accepts(value)) throw unsendable(`it ${mustBe(expects, value)}`)
    writeAccepted(writer, value as T)
  }
  return { kind: 'value', name, expects, accepts, write }
}

/** A Buffer or another subclass travels as the plain array that the field names. */
function typedArray(name: string, className: string): ValueType {
  const kind = kindOfViewNamed(className) as number
  const type = valueType<ArrayBufferView>(
    name,
    `${className.startsWith('I') ? 'an' : 'a'} ${className} that is not detached`,
    (value) =>
      types.isTypedArray(value) &&
      value[Symbol.toStringTag] === className &&
      (value.length > 0 || !isDetached(value.buffer)),
    (writer, array) => writeView(writer, kind, array),
  )
  return { ...type, array: Reflect.get(globalThis, className) }
}

export function anyValueType(name: string): ValueType {
  return valueType(name, 'a value', () => true, writeWholeValue)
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
  valueType('region', 'a region', (value) => value instanceof TravelsByReference, writeRegion),
  valueType<Span>('span', 'a span of a pool', isSpan, writeSpan),
  anyValueType('value'),
]

export function tensorFieldType(element: TensorFieldType['element'], dims: TensorFieldType['dims']): TensorFieldType {
  const expects = describeTensor(element, dims)
  const accepts = (value: unknown): boolean =>
    value instanceof Tensor &&
    (element === undefined || value.type === element) &&
    (dims === undefined ||
      (dims.length === value.dims.length && dims.every((dim, axis) => dim === null || dim === value.dims[axis])))
  const write = (writer: HeadWriter, value: unknown): void => {
    if (typeof value !== 'object' || value === null || !('type' in value && 'data' in value && 'dims' in value)) {
      throw unsendable(`it ${mustBe(expects, value)}`)
    }
    const tensor = checkedTensor(value)
    if (!accepts(tensor)) throw unsendable(`it ${mustBe(expects, tensor)}`)
    writeTensor(writer, tensor)
  }
  return { kind: 'tensor', element, dims, expects, accepts, write }
}
