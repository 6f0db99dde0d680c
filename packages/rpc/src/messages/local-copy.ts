import { allocateReceived, type Span } from '@rdma-rpc/core'
import { HeadReader } from '../encoding/head-reader.js'
import type { Encoding } from '../encoding/index.js'
import { type Encoded, tableEntryBytes } from './encoded.js'

/** Returns the value that a receiver would get of a captured body, but with the sender's own spans and regions. */
export function decodeLocally(encoding: Encoding, body: Encoded): unknown {
  const { memory, headBytes, attachmentCount, maxDepth, regions } = body
  let regionIndex = 0
  const source = { maxDepth, regionAt: () => regions?.[regionIndex++] as object }
  const attachments = attachmentCount === 0 ? undefined : copyAttachments(body)
  return new HeadReader(memory, 0, headBytes, source, attachments).finish(encoding.read)
}

function copyAttachments({ memory, headBytes, attachmentCount, arrays: [joined], spans = [] }: Encoded) {
  let [spanIndex, at] = [0, 0]
  return Array.from({ length: attachmentCount }, (_, index): ArrayBuffer | Span | undefined => {
    const length = memory.view.getUint32(headBytes + index * tableEntryBytes, true)
    if (length === 0) return spans[spanIndex++]
    const copy = allocateReceived(length)
    copy.set((joined as Uint8Array).subarray(at, at + length))
    at += length
    return copy.buffer as ArrayBuffer
  })
}
