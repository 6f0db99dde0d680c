import type { ByteView } from '@rdma-rpc/core'
import { borrowAboveBytes, type MessageSink } from './encoding.js'

export interface ArrayKind<V> {
  new (length: number): V
  new (buffer: ArrayBufferLike, byteOffset: number, length: number): V
  readonly BYTES_PER_ELEMENT: number
}

/** Up to here a loop beats creating a view and calling into the runtime. */
const loopBytes = 96

export const detachedAdvice = 'its buffer is detached, because it was transferred or its block was released.'

export function isDetached(buffer: ArrayBufferLike): boolean {
  if (buffer.byteLength > 0) return false
  try {
    new Uint8Array(buffer, 0, 0)
    return false
  } catch {
    return true
  }
}

export function bytesOf(view: ArrayBufferView): Uint8Array {
  return new Uint8Array(view.buffer, view.byteOffset, view.byteLength)
}

/** How many bytes after `offset` the next multiple of `alignment`, a power of two, lies. */
export function paddingAfter(offset: number, alignment: number): number {
  return -offset & (alignment - 1)
}

/** A plain view, which is cheaper to create than the Buffer that `subarray` gives. */
export function rangeOf({ bytes }: ByteView, start: number, end: number): Uint8Array {
  return new Uint8Array(bytes.buffer, bytes.byteOffset + start, end - start)
}

export function copyBytes(memory: ByteView, start: number, end: number): Uint8Array {
  const length = end - start
  if (length > loopBytes) return rangeOf(memory, start, end).slice()
  const { bytes } = memory
  const copy = new Uint8Array(length)
  for (let index = 0; index < length; index++) copy[index] = bytes[start + index] as number
  return copy
}

/** Only a large value is left in an owned message: a small one would keep all of the message alive. */
function canShare(memory: ByteView, start: number, end: number, owned: boolean, alignment: number): boolean {
  return owned && end - start > borrowAboveBytes && (memory.bytes.byteOffset + start) % alignment === 0
}

/** The range, whose length is a multiple of the element size, as an array that the user may keep. */
export function takeArray<V>(kind: ArrayKind<V>, memory: ByteView, start: number, end: number, owned: boolean): V {
  const length = (end - start) / kind.BYTES_PER_ELEMENT
  if (canShare(memory, start, end, owned, kind.BYTES_PER_ELEMENT)) {
    return new kind(memory.bytes.buffer, memory.bytes.byteOffset + start, length)
  }
  return new kind(rangeOf(memory, start, end).slice().buffer, 0, length)
}

export function takeBytes(memory: ByteView, start: number, end: number, owned: boolean): Uint8Array {
  return canShare(memory, start, end, owned, 1) ? rangeOf(memory, start, end) : copyBytes(memory, start, end)
}

export function totalBytes(parts: readonly Uint8Array[]): number {
  let total = 0
  for (const part of parts) total += part.byteLength
  return total
}

/** Sends the pieces as one message. Small ones are copied now, and those over `borrowAboveBytes` are borrowed. */
export function commitPieces(sink: MessageSink, pieces: readonly Uint8Array[]): void {
  const total = totalBytes(pieces)
  if (total > borrowAboveBytes) {
    sink.commitParts(joinSmallPieces(pieces))
    return
  }
  let at = sink.reserve(total)
  const { bytes } = sink.memory
  for (const piece of pieces) {
    bytes.set(piece, at)
    at += piece.length
  }
  sink.commit(at)
}

function joinSmallPieces(pieces: readonly Uint8Array[]): Uint8Array[] {
  const parts: Uint8Array[] = []
  let run: Uint8Array[] = []
  for (const piece of pieces) {
    if (piece.length > borrowAboveBytes) {
      if (run.length > 0) parts.push(Buffer.concat(run))
      parts.push(piece)
      run = []
    } else if (piece.length > 0) run.push(piece)
  }
  if (run.length > 0) parts.push(Buffer.concat(run))
  return parts
}
