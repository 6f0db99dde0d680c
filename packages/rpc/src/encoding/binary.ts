import { allocateReceived, ByteView } from '@rdma-rpc/core'

export interface ArrayKind<V> {
  new (length: number): V
  new (buffer: ArrayBufferLike, byteOffset: number, length: number): V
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

/** How many bytes after `offset` the next multiple of `alignment`, a power of two, lies. */
export function paddingAfter(offset: number, alignment: number): number {
  return -offset & (alignment - 1)
}

/** A plain view, which is cheaper to create than the Buffer that `subarray` gives. */
export function rangeOf({ bytes }: ByteView, start: number, end: number): Uint8Array {
  return new Uint8Array(bytes.buffer, bytes.byteOffset + start, end - start)
}

/** `slice` fills its result with zeros first, which above this costs more than one more view. */
const zeroedBytes = 4096

export function copyBytes(memory: ByteView, start: number, end: number): Uint8Array {
  const length = end - start
  if (length > zeroedBytes) {
    const large = new Uint8Array(allocateReceived(length).buffer)
    large.set(rangeOf(memory, start, end))
    return large
  }
  if (length > loopBytes) return rangeOf(memory, start, end).slice()
  const { view } = memory
  const copy = new Uint8Array(length)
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

export function totalBytes(parts: readonly { readonly byteLength: number }[]): number {
  let total = 0
  for (const part of parts) total += part.byteLength
  return total
}
