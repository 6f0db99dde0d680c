import { types } from 'node:util'
import { invalid, isSpan, type Span } from '@rdma-rpc/core'
import { type ArrayKind, detachedAdvice, isDetached } from '../binary.js'
import { describeValue, shorten } from '../faults.js'
import {
  elementArrays,
  isSmallFloat,
  isTensorType,
  type TensorData,
  type TensorType,
  tensorTypes,
  valueTableOf,
} from './element-types.js'

/** As numpy's. */
export const maxRank = 64

export type Float16Data =
  typeof globalThis extends Record<'Float16Array', Record<'prototype', infer Array>> ? Array : never

/** What a sender may pass as the data of a tensor. */
export type TensorSource<T extends TensorType> =
  TensorData[T] | (T extends 'float16' ? Float16Data : T extends 'uint8' ? Uint8ClampedArray : never)

/** Dense, row-major data with its element type and shape. `Data` is for a tensor whose data is a `Span` or a `Block`. */
export type Tensor<T extends TensorType = TensorType, Data = never> = {
  [Each in T]: TensorOf<Each, [Data] extends [never] ? TensorData[Each] : Data>
}[T]

// An alias, since a user's declarations can spell one out, but cannot name an interface that is not exported.
type TensorOf<T extends TensorType, Data> = {
  readonly type: T
  readonly data: Data
  readonly dims: readonly number[]
  /** The elements as numbers, in a new array. */
  toFloat32(): Float32Array
}

interface TensorConstructor {
  /** A typed array is not copied. Without `dims` the tensor has one dimension. */
  new <T extends TensorType>(
    type: T,
    data: TensorSource<T> | readonly (number | bigint | boolean)[],
    dims?: readonly number[],
  ): Tensor<T>
  new <T extends TensorType, Data extends Span>(type: T, data: Data, dims?: readonly number[]): Tensor<T, Data>
  readonly prototype: Tensor
}

export type AnyTensor = TensorOf<TensorType, ArrayBufferView | Span>

// A class cannot choose its type arguments by overload, so the interfaces above give it its types.
export const Tensor = class Tensor implements AnyTensor {
  readonly type: TensorType
  readonly data: ArrayBufferView | Span
  readonly dims: readonly number[]

  constructor(type: unknown, data: unknown, dims?: unknown) {
    this.type = checkType(type)
    this.data = checkData(this.type, data)
    const length = this.data.byteLength / elementArrays[this.type].BYTES_PER_ELEMENT
    this.dims = dims === undefined ? [Math.floor(length)] : checkDims(dims)
    const needed = this.dims.reduce((product, dim) => dim && product * dim, 1)
    if (needed === length) return
    throw invalid(`The data of ${describeTensor(this.type, this.dims)} must have ${needed} elements, not ${length}.`)
  }

  /** onnxruntime-node refuses a tensor that does not say where its data is. */
  get location(): 'cpu' {
    return 'cpu'
  }

  toFloat32(): Float32Array {
    const { type, data } = this
    const elements = (isSpan(data) ? data.view<unknown>(elementArrays[type]) : data) as Uint16Array
    const table = valueTableOf(type)
    if (table === undefined && !type.endsWith('int64')) return new Float32Array(elements)
    const floats = new Float32Array(elements.length)
    for (let index = 0; index < floats.length; index++) {
      const element = elements[index] as number
      floats[index] = table === undefined ? Number(element) : (table[element] as number)
    }
    return floats
  }
} as unknown as TensorConstructor

export function checkType(type: unknown): TensorType {
  if (isTensorType(type)) return type
  const given = typeof type === 'string' ? JSON.stringify(shorten(type, 40)) : describeValue(type)
  throw invalid(`The type of a tensor must be one of ${tensorTypes.join(', ')}, not ${given}.`)
}

function checkData(type: TensorType, data: unknown): ArrayBufferView | Span {
  const array: ArrayKind<ArrayBufferView> = elementArrays[type]
  if (types.isTypedArray(data)) {
    if (data.length === 0 && isDetached(data.buffer)) throw invalid(`The data of a tensor is gone: ${detachedAdvice}`)
    const name: string = data[Symbol.toStringTag]
    if (name === array.name) return data
    if ((type === 'float16' && name === 'Float16Array') || (type === 'uint8' && name === 'Uint8ClampedArray')) {
      return new array(data.buffer, data.byteOffset, data.length)
    }
  }
  if (isSpan(data)) return data
  if (Array.isArray(data) && !isSmallFloat(type)) return elementsOf(type, data)
  const bits = isSmallFloat(type) ? ' of its bits' : ''
  const wanted = `${array.name.startsWith('I') ? 'an' : 'a'} ${array.name}${bits} or a span`
  throw invalid(`The data of ${describeTensor(type)} must be ${wanted}, not ${describeValue(data)}.`)
}

/** Floats are rounded, but an integer that does not fit is refused. */
function elementsOf(type: TensorType, items: readonly unknown[]): ArrayBufferView {
  const elements = new elementArrays[type](items.length)
  const isFloat = type.startsWith('float')
  for (const [index, item] of items.entries()) {
    const isWhole = typeof item === 'bigint' || typeof item === 'boolean' || Number.isInteger(item)
    if (isWhole || (isFloat && typeof item === 'number')) {
      const element = type.endsWith('int64') ? BigInt(item as number) : Number(item)
      elements[index] = element
      if (isFloat || (elements[index] === element && (type !== 'bool' || element <= 1))) continue
    }
    throw invalid(`Element ${index} of the data is ${describeValue(item)}, which ${describeTensor(type)} cannot hold.`)
  }
  return elements
}

export function isDim(dim: unknown): dim is number {
  return typeof dim === 'number' && dim >>> 0 === dim
}

function checkDims(dims: unknown): number[] {
  const copy: unknown[] | undefined = Array.isArray(dims) && dims.length <= maxRank ? [...dims] : undefined
  if (copy?.every(isDim)) return copy
  throw invalid(
    `The dims of a tensor must be an array of at most ${maxRank} whole numbers from 0 to 4294967295, ` +
      `not ${copy ? `[${copy.map(describeValue).join(', ')}]` : describeValue(dims)}.`,
  )
}

export function formatDims(dims: readonly (number | null)[]): string {
  return `[${dims.map(String).join(', ')}]`
}

/** As in "a float32 tensor with the dims [null, 3]". */
export function describeTensor(type: TensorType | undefined, dims?: readonly (number | null)[]): string {
  const noun = type === undefined ? 'a tensor' : `${type.startsWith('i') ? 'an' : 'a'} ${type} tensor`
  return dims === undefined ? noun : `${noun} with the dims ${formatDims(dims)}`
}
