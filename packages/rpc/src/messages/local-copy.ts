import { allocateReceived, type ByteView, type Span } from '@rdma-rpc/core'
import { type Encoding, regionReferenceBytes } from '../encoding/index.js'
import { type Encoded, tableEntryBytes } from './encoded.js'

/** Returns the value that a receiver would get of a captured body, but with the sender's own spans and regions. */
export function decodeLocally(encoding: Encoding, body: Encoded): unknown {
  const { memory, headBytes, attachmentCount, maxDepth } = body
  const attachments = copyAttachments(body)
  const takeAttachment = (index: number): ArrayBuffer | Span => attachments[index] as ArrayBuffer | Span
  const regionAt = ({ bytes }: ByteView, offset: number): object =>
    body.regions?.get(bytes.toString('hex', offset, offset + regionReferenceBytes)) as object
  return encoding.decode(memory, 0, headBytes, { maxDepth, regionAt, attachmentCount, takeAttachment })
}

function copyAttachments({ memory, headBytes, attachmentCount, arrays: [joined], spans = [] }: Encoded): unknown[] {
  let [spanIndex, at] = [0, 0]
  return Array.from({ length: attachmentCount }, (_, index): ArrayBufferLike | Span | undefined => {
    const length = memory.view.getUint32(headBytes + index * tableEntryBytes, true)
    if (length === 0) return spans[spanIndex++]
    const copy = allocateReceived(length)
    copy.set((joined as Uint8Array).subarray(at, at + length))
    at += length
    return copy.buffer
  })
}
