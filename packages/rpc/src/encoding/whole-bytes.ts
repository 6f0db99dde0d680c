// A message that is one run of bytes and nothing else: its head, or the only attachment of an empty head.
import { type ByteView, isSpan } from '@rdma-rpc/core'
import { bytesOf, copyBytes } from './binary.js'
import type { MessageSink, MessageSource } from './encoding.js'
import { malformed } from './faults.js'

const emptyHead = new Uint8Array(0)

export function writeWhole(bytes: Uint8Array, sink: MessageSink): void {
  const { length } = bytes
  if (length >= sink.leastAttachmentBytes) {
    sink.write(emptyHead, [bytesOf(bytes)])
    return
  }
  const at = sink.reserve(length)
  sink.memory.bytes.set(bytes, at)
  sink.commit(at + length)
}

export function readWhole(memory: ByteView, start: number, end: number, source: MessageSource): Uint8Array {
  if (source.attachmentCount === 0) return copyBytes(memory, start, end)
  const attachment = source.takeAttachment(0)
  if (isSpan(attachment) || start !== end) throw malformed('it is not one run of bytes')
  return new Uint8Array(attachment)
}
