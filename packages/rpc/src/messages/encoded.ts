import {
  type ByteView,
  invalid,
  isSpan,
  joinInScratch,
  keepOutOfLogs,
  keepShapeOf,
  noMemory,
  returnScratch,
  type Span,
  totalBytes,
} from '@rdma-rpc/core'
import { rangeOf } from '../encoding/binary.js'
import { type Attachment, destinationOf, type TravelsByReference } from '../encoding/context.js'
import { type HeadWriter, type Write, writeMessage } from '../encoding/head-writer.js'

/** A shorter array is cheaper to copy into the head and out again. */
export const leastAttachmentBytes = 16 * 1024
/** The table behind a head has a u32 for each attachment: its length, or 0 for a span. */
export const tableEntryBytes = 4

const noArrays: readonly Uint8Array[] = []

/**
 * A message outside any send buffer: its head and its attachments. Its creator and each message that waits with it hold
 * a reference, and the last `release` lets other messages reuse its memory.
 */
export class Encoded {
  /** Holds the head, and behind it the table of attachments. */
  memory = noMemory
  headBytes = 0
  attachmentCount = 0
  attachedBytes = 0
  /** The attachments other than spans. They are the user's memory until `captureArrays`. */
  arrays = noArrays
  spans: Span[] | undefined = undefined
  regions: readonly TravelsByReference[] | undefined = undefined
  maxDepth = 0
  private capturedArrays: ByteView | undefined = undefined
  private references = 1

  /** Takes over what the writer has written. */
  static of(writer: HeadWriter): Encoded {
    const encoded = new Encoded()
    encoded.headBytes = writer.at
    encoded.regions = writer.regions
    encoded.maxDepth = writer.destination.maxDepth
    if (writer.attachments !== undefined) encoded.attach(writer, writer.attachments)
    encoded.memory = writer.takeMemory()
    return encoded
  }

  /** The sender of the only connection on which it can travel, if it refers to a region. */
  get home(): object | undefined {
    return this.regions?.[0]?.home
  }

  /** What `maxMessageBytes` bounds. */
  get byteLength(): number {
    return this.headBytes + this.attachedBytes
  }

  /** With the table of attachments. */
  get head(): Uint8Array {
    return rangeOf(this.memory, 0, this.headBytes + this.attachmentCount * tableEntryBytes)
  }

  get borrowsArrays(): boolean {
    return this.arrays.length > 0 && this.capturedArrays === undefined
  }

  /** Copies the arrays, or just the part of them that is `unsent`, and returns the copy. */
  captureArrays(unsent = this.arrays): Uint8Array {
    this.capturedArrays = joinInScratch(unsent)
    const copy = rangeOf(this.capturedArrays, 0, totalBytes(unsent))
    this.arrays = [copy]
    return copy
  }

  retain(): this {
    if (this.memory !== noMemory) this.references++
    return this
  }

  release(): void {
    if (this.memory === noMemory || --this.references > 0) return
    returnScratch(this.memory)
    if (this.capturedArrays !== undefined) returnScratch(this.capturedArrays)
    this.memory = noMemory
    this.arrays = noArrays
  }

  private attach(writer: HeadWriter, attachments: readonly Attachment[]): void {
    const arrays = attachments.filter((attachment) => ArrayBuffer.isView(attachment))
    // Only a getter can have done this.
    if (totalBytes(arrays) !== writer.attachedBytes) {
      throw invalid('Cannot send value: a buffer in it was detached or shrunk while it was being read.')
    }
    if (arrays.length < attachments.length) this.spans = attachments.filter(isSpan)
    this.arrays = arrays
    this.attachmentCount = attachments.length
    this.attachedBytes = writer.attachedBytes
    for (const attachment of attachments) {
      const at = writer.advance(tableEntryBytes)
      writer.view.setUint32(at, isSpan(attachment) ? 0 : attachment.length, true)
    }
  }
}
keepOutOfLogs(Encoded)
keepShapeOf(Encoded)

/** The empty body has no memory, so `retain` and `release` ignore it. */
export const noBody = new Encoded()

/** Encodes a value now, to be sent later or more than once. The caller holds a reference to the result. */
export function capture(write: Write, value: unknown, maxDepth: number): Encoded {
  if (value instanceof Encoded) return value.retain()
  const captured = writeMessage(write, value, destinationOf(maxDepth, leastAttachmentBytes), Encoded.of)
  if (captured.borrowsArrays) captured.captureArrays()
  return captured
}

/** Throws if the body has spans. Errors and topics cannot tell the user when a span is free again. */
export function withoutSpans(encoded: Encoded): Encoded {
  if (encoded.spans === undefined) return encoded
  throw invalid("A span cannot travel in an error's data or a topic's message. Send a view of it.")
}
