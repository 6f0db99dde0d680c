import { types } from 'node:util'
import { isSpan } from '@rdma-rpc/core'
import { bytesOf, copyBytes, detachedAdvice, isDetached } from './binary.js'
import { describeValue, malformed } from './faults.js'
import type { HeadReader } from './head-reader.js'
import type { HeadWriter } from './head-writer.js'
import { unsendable } from './path-fault.js'

/** A message that is one run of bytes and nothing else: its head, or the only attachment of an empty head. */
export const bytesEncoding = {
  id: 'bytes',

  write(writer: HeadWriter, value: unknown): void {
    if (!types.isUint8Array(value)) {
      throw unsendable(`bytes() takes a Uint8Array or a Buffer, not ${describeValue(value)}.`)
    }
    if (value.length === 0 && isDetached(value.buffer)) throw unsendable(detachedAdvice)
    if (value.length < writer.destination.leastAttachmentBytes) writer.append(value)
    else writer.attach(bytesOf(value))
  },

  read(reader: HeadReader): Uint8Array {
    const { memory, at, end } = reader
    if (reader.attachments === undefined) return copyBytes(memory, reader.take(end - at), end)
    const attachment = reader.takeAttachment(0)
    if (isSpan(attachment)) throw malformed('it is not one run of bytes')
    return new Uint8Array(attachment)
  },
}
