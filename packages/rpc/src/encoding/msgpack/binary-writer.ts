// Binary values, tensors, spans and regions. Short binary data lies in the head, and long data is attached.
import { isSpan, RpcError, type Span } from '@rdma-rpc/core'
import { bytesOf, detachedAdvice, isDetached } from '../binary.js'
import {
  type Attachment,
  foreignRegionAdvice,
  noRegions,
  regionReferenceBytes,
  type TravelsByReference,
} from '../context.js'
import { className } from '../faults.js'
import type { HeadWriter } from '../head-writer.js'
import { unsendable } from '../path-fault.js'
import { tensorTypes } from '../tensor/element-types.js'
import { type AnyTensor, Tensor } from '../tensor/tensor.js'
import { Extension, Kind, kindOfViewNamed, typedArrays } from './format.js'
import { openExtension, write8, writeSized } from './scalar-writer.js'

const kindsByClass = new Map<unknown, number>(typedArrays.map((array, index) => [array ?? {}, Kind.uint8 + index]))
kindsByClass.set(Buffer, Kind.buffer)

/** Undefined for a subclass. */
export function kindOfView(view: ArrayBufferView): number | undefined {
  const kind = kindsByClass.get(view.constructor)
  if (kind !== undefined) return kind
  const name = className(view)
  return name === Reflect.get(view, Symbol.toStringTag) ? kindOfViewNamed(name) : undefined
}

export function writeView(writer: HeadWriter, kind: number, view: ArrayBufferView): void {
  // Reading `buffer` makes V8 move a small array out of its heap, so bytes are taken as they are.
  const isBytes = kind === Kind.buffer || kind === Kind.uint8
  if ((kind === Kind.dataView || view.byteLength === 0) && isDetached(view.buffer)) throw unsendable(detachedAdvice)
  writeBinary(writer, kind, isBytes ? (view as Uint8Array) : bytesOf(view))
}

export function writeArrayBuffer(writer: HeadWriter, buffer: ArrayBuffer): void {
  if (isDetached(buffer)) throw unsendable(detachedAdvice)
  writeBinary(writer, Kind.arrayBuffer, new Uint8Array(buffer, 0, buffer.byteLength))
}

function writeBinary(writer: HeadWriter, kind: number, bytes: Uint8Array): void {
  const { length } = bytes
  if (length >= writer.destination.leastAttachmentBytes) {
    writeAttached(writer, kind, bytesOf(bytes))
    return
  }
  writer.count(0)
  const at = kind === Kind.buffer ? openBin(writer, length) : openExtension(writer, kind, length)
  writer.memory.bytes.set(bytes, at)
}

function openBin(writer: HeadWriter, length: number): number {
  if (length < 0x100) write8(writer, 0xc4, length)
  else writeSized(writer, 0xc5, length)
  return writer.advance(length)
}

function writeAttached(writer: HeadWriter, kind: number, attachment: Attachment): void {
  writer.count(0)
  const at = openExtension(writer, Extension.attached, 5)
  writer.view.setUint8(at, kind)
  writer.view.setUint32(at + 1, writer.attach(attachment), true)
}

export function writeSpan(writer: HeadWriter, span: Span): void {
  writeAttached(writer, Kind.block, checkSpan(writer, span))
}

function checkSpan({ destination }: HeadWriter, span: Span): Span {
  if (destination.leastAttachmentBytes === Infinity) throw unsendable('a span can travel only in a call.')
  if (span.byteLength === 0) throw unsendable('it is an empty span, and a block has at least one byte.')
  return span
}

export function writeRegion(writer: HeadWriter, region: TravelsByReference): void {
  const { leastAttachmentBytes, home = writer.regions?.[0]?.home ?? region.home } = writer.destination
  if (leastAttachmentBytes === Infinity) explained(noRegions)
  if (region.home !== home) throw unsendable(foreignRegionAdvice)
  writer.count(0)
  writer.regions ??= []
  writer.regions.push(region)
  const at = openExtension(writer, Extension.region, regionReferenceBytes)
  explained(() => region.writeReference(writer.view, at))
}

/** Checks any object with a tensor's properties, and gives a `Tensor` whose `dims` no other code can change. */
export function checkedTensor(given: object): AnyTensor {
  const { type, data, dims } = given as Tensor<'uint8'>
  return explained(() => new Tensor(type, data, dims))
}

/** For a tensor from `checkedTensor`. */
export function writeTensor(writer: HeadWriter, { type, data, dims }: AnyTensor): void {
  writer.count(dims.length)
  const content = isSpan(data) ? checkSpan(writer, data) : bytesOf(data)
  const isAttached = isSpan(content) || content.length >= writer.destination.leastAttachmentBytes
  const headerBytes = 2 + 4 * dims.length
  const at = isAttached
    ? openExtension(writer, Extension.attachedTensor, headerBytes + 4)
    : openExtension(writer, Extension.tensor, headerBytes + content.length)
  const { view } = writer
  view.setUint8(at, tensorTypes.indexOf(type))
  view.setUint8(at + 1, dims.length)
  for (const [axis, dim] of dims.entries()) view.setUint32(at + 2 + 4 * axis, dim, true)
  if (isAttached) view.setUint32(at + headerBytes, writer.attach(content), true)
  else writer.memory.bytes.set(content, at + headerBytes)
}

/** Gives an error of `run` the path of the value. */
function explained<Result>(run: () => Result): Result {
  try {
    return run()
  } catch (cause) {
    throw cause instanceof RpcError ? unsendable(cause.message, cause.code, { cause }) : cause
  }
}
