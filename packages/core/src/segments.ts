import { FrameType, frameHeaderBytes, writeFrameHeader } from './frame.js'
import type { LinkSender } from './link.js'

/** How many segmented messages can be under way at once in one direction. */
export const segmentSlots = 5

/** A shared-memory ring holds several segments of this size, so that both ends copy at once. */
const maxFrameSegmentBytes = 48 * 1024

/** Cuts `totalBytes` into equal segments of at most `mostBytes`, since a short last segment would cost a whole send. */
export function equalSegmentBytes(totalBytes: number, mostBytes: number): number {
  return Math.ceil(totalBytes / Math.ceil(totalBytes / mostBytes))
}

/** Implements `sendSegment` by copying the bytes into a frame. Links use it where they have no cheaper way. */
export function sendSegmentFrame(link: LinkSender, slot: number, bytes: Uint8Array, flags = 0): number {
  const length = equalSegmentBytes(bytes.length, Math.min(link.maxFrameBytes - frameHeaderBytes, maxFrameSegmentBytes))
  const at = link.reserve(frameHeaderBytes + length)
  if (at < 0) return 0
  const memory = link.sendMemory
  writeFrameHeader(memory.view, at, length, FrameType.segment, flags, slot, 0)
  memory.bytes.set(length === bytes.length ? bytes : bytes.subarray(0, length), at + frameHeaderBytes)
  link.commit(at + frameHeaderBytes + length)
  return length
}
