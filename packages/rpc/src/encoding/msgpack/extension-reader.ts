import { isSpan } from '@rdma-rpc/core'
import { type ArrayKind, copyArray, copyBuffer, copyBytes } from '../binary.js'
import { regionReferenceBytes } from '../context.js'
import { malformed } from '../faults.js'
import type { HeadReader } from '../head-reader.js'
import { elementArrays, tensorTypes } from '../tensor/element-types.js'
import { Tensor } from '../tensor/tensor.js'
import { Constant, Extension, Kind, typedArrays } from './format.js'
import { readNumberRun } from './number-runs.js'

/** V8 holds no bigint of more than 2^30 bits. */
const maxBigIntBytes = 2 ** 27 - 1

const badExtension = (type: number) => malformed(`an extension of type ${type} is unknown, or does not fit its data`)

/** Reads an extension from its type on. `size` is that of its data. */
export function readExtension(reader: HeadReader, size: number): unknown {
  const { view, memory } = reader
  const start = reader.take(1 + size) + 1
  const type = view.getInt8(start - 1)
  if (type >= Kind.arrayBuffer) return readBinary(reader, type, start)
  if (type === Extension.latin1) return reader.narrowText(start)
  if (type === Extension.utf16 && size % 2 === 0) return memory.bytes.toString('utf16le', start, start + size)
  if (type === Extension.numbers) return readNumberRun(reader, start)
  if (type === Extension.bigint && size > 0 && size <= maxBigIntBytes) return readBigInt(reader, start, size)
  if (type === Extension.tensor || type === Extension.attachedTensor) return readTensor(reader, type, start)
  const constant = type === Extension.constant && size === 1 ? view.getUint8(start) : undefined
  if (constant === Constant.undefined) return undefined
  reader.count(0)
  if (constant === Constant.invalidDate) return new Date(Number.NaN)
  if (type === Extension.timestamp) return readDate(view, start, size)
  if (type === Extension.attached && size === 5) return readAttached(reader, view.getUint8(start), start + 1)
  if (type === Extension.region && size === regionReferenceBytes) return reader.source.regionAt(memory, start)
  throw badExtension(type)
}

function readBigInt({ view, memory }: HeadReader, start: number, size: number): bigint {
  if (size === 8) return view.getBigInt64(start)
  return BigInt.asIntN(8 * size, BigInt(`0x${memory.bytes.toString('hex', start, start + size)}`))
}

function readDate(view: DataView, at: number, size: number): Date {
  if (size !== 4 && size !== 8 && size !== 12) throw badExtension(Extension.timestamp)
  const first = view.getUint32(at)
  const nanoseconds = size === 12 ? first : size === 8 ? first >>> 2 : 0
  const high = size === 12 ? view.getInt32(at + 4) : size === 8 ? first & 3 : 0
  const seconds = high * 2 ** 32 + view.getUint32(at + size - 4)
  return new Date(1000 * seconds + Math.floor(nanoseconds / 1e6))
}

/** The bytes lie from `start` up to the position. */
export function readBinary(reader: HeadReader, kind: number, start: number): unknown {
  const { memory, at: end } = reader
  reader.count(0)
  if (kind === Kind.buffer) return copyBuffer(memory, start, end)
  if (kind === Kind.uint8) return copyBytes(memory, start, end)
  const array = typedArrays[kind - Kind.uint8]
  if (array === undefined) return binaryOver(copyBytes(memory, start, end).buffer as ArrayBuffer, kind)
  if ((end - start) % array.BYTES_PER_ELEMENT !== 0) throw badExtension(kind)
  return copyArray(array, memory, start, end)
}

function readAttached(reader: HeadReader, kind: number, at: number): unknown {
  const attachment = reader.takeAttachment(reader.view.getUint32(at, true))
  if (isSpan(attachment) !== (kind === Kind.block)) throw badExtension(Extension.attached)
  return isSpan(attachment) ? attachment : binaryOver(attachment, kind)
}

function binaryOver(buffer: ArrayBuffer, kind: number): unknown {
  if (kind === Kind.arrayBuffer) return buffer
  if (kind === Kind.dataView) return new DataView(buffer)
  if (kind === Kind.buffer) return Buffer.from(buffer)
  const array = typedArrays[kind - Kind.uint8]
  if (array !== undefined) return arrayOver(buffer, array, kind)
  if (kind === Kind.float16) return new Tensor('float16', arrayOver(buffer, Uint16Array, kind))
  throw badExtension(kind)
}

function arrayOver<V>(buffer: ArrayBuffer, array: ArrayKind<V>, type: number): V {
  if (buffer.byteLength % array.BYTES_PER_ELEMENT !== 0) throw badExtension(type)
  return new array(buffer, 0, buffer.byteLength / array.BYTES_PER_ELEMENT)
}

function readTensor(reader: HeadReader, extension: number, start: number): unknown {
  const { view, memory, at: end } = reader
  if (end - start < 2) throw badExtension(extension)
  const type = tensorTypes[view.getUint8(start)]
  const rank = view.getUint8(start + 1)
  const dataStart = start + 2 + 4 * rank
  const isAttached = extension === Extension.attachedTensor
  if (type === undefined || (isAttached ? dataStart + 4 !== end : dataStart > end)) throw badExtension(extension)
  reader.count(rank)
  const dims: number[] = []
  for (let at = start + 2; at < dataStart; at += 4) dims.push(view.getUint32(at, true))
  const content = isAttached
    ? reader.takeAttachment(view.getUint32(dataStart, true))
    : (copyBytes(memory, dataStart, end).buffer as ArrayBuffer)
  const data = isSpan(content) ? content : arrayOver<unknown>(content, elementArrays[type], extension)
  return new Tensor(type, data as Uint8Array, dims)
}
