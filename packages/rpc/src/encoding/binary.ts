import { allocateReceived, ByteView } from '@rdma-rpc/core'

export interface ArrayKind<V> {
  new (length: number): V
  new (buffer: ArrayBufferLike, byteOffset: number, length: number): V
  readonly name: string
  readonly BYTES_PER_ELEMENT: number
  readonly prototype: unknown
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

/** A plain view, which is cheaper to create than the Buffer that `subarray` gives. */
export function rangeOf({ bytes }: ByteView, start: number, end: number): Uint8Array {
  return new Uint8Array(bytes.buffer, bytes.byteOffset + start, end - start)
}

/** A new array is filled with zeros first, which above this costs more than the way around it. */
const zeroedBytes = 4096

export function copyBytes(memory: ByteView, start: number, end: number): Uint8Array {
  const length = end - start
  return fill(
    length > zeroedBytes ? new Uint8Array(allocateReceived(length).buffer) : new Uint8Array(length),
    memory,
    start,
  )
}

/** Unlike those of `Buffer.from`, this Buffer shares its ArrayBuffer with no other. */
export function copyBuffer(memory: ByteView, start: number, end: number): Buffer {
  const length = end - start
  return fill(length > zeroedBytes ? allocateReceived(length) : Buffer.alloc(length), memory, start)
}

function fill<Bytes extends Uint8Array>(copy: Bytes, memory: ByteView, start: number): Bytes {
  const { length } = copy
  if (length > loopBytes) {
    copy.set(rangeOf(memory, start, start + length))
    return copy
  }
  const { view } = memory
  let done = 0
  for (; done + 4 <= length; done += 4) {
    const word = view.getInt32(start + done, true)
    copy[done] = word
    copy[done + 1] = word >> 8
    copy[done + 2] = word >> 16
    copy[done + 3] = word >> 24
  }
  for (; done < length; done++) copy[done] = view.getUint8(start + done)
  return copy
}

/** V8 keeps an array of up to this size in its heap, and moves it out, at several times the cost, once its buffer is read. */
const onHeapBytes = 64
const aligned = new ByteView(new Uint8Array(onHeapBytes))
const alignedViews = new Map<unknown, { slice(start: number, end: number): unknown }>()

/** The range holds whole elements. */
export function copyArray<V>(kind: ArrayKind<V>, memory: ByteView, start: number, end: number): V {
  const count = (end - start) / kind.BYTES_PER_ELEMENT
  if (end - start > onHeapBytes) return new kind(copyBytes(memory, start, end).buffer, 0, count)
  if (!alignedViews.has(kind)) {
    alignedViews.set(kind, new kind(aligned.bytes.buffer, 0, onHeapBytes / kind.BYTES_PER_ELEMENT) as Uint8Array)
  }
  copyRange(memory, start, end - start, aligned, 0)
  return alignedViews.get(kind)?.slice(0, count) as V
}

/** Up to here a loop over words beats creating a view. */
const wordLoopBytes = 192

export function copyRange(from: ByteView, start: number, length: number, to: ByteView, at: number): void {
  if (length > wordLoopBytes) {
    to.bytes.set(rangeOf(from, start, start + length), at)
    return
  }
  const source = from.view
  const target = to.view
  if (length < 4) {
    for (let done = 0; done < length; done++) target.setUint8(at + done, source.getUint8(start + done))
    return
  }
  const last = length - 4
  for (let done = 0; done < last; done += 4) target.setInt32(at + done, source.getInt32(start + done, true), true)
  // The last word overlaps the one before it, which costs less than a loop over the rest.
  target.setInt32(at + last, source.getInt32(start + last, true), true)
}
