import {
  type ByteView,
  invalid,
  joinInScratch,
  keepOutOfLogs,
  keepShapeOf,
  noMemory,
  type RpcError,
  returnScratch,
  type Span,
  takeScratch,
  totalBytes,
} from '@rdma-rpc/core'
import type { Attachment, Encoding, MessageSink } from '../encoding/encoding.js'

export type Encoder = Pick<Encoding, 'encode'>

/** A shorter array is cheaper to copy into the head and out again. */
export const leastAttachmentBytes = 16 * 1024
/** The table behind a head has a u32 for each attachment: its length, or 0 for a span. */
export const tableEntryBytes = 4

/** What the wire needs to know of a region. */
export interface Referable {
  /** The sender of its connection. */
  readonly home: object
  reference(): Uint8Array
}

export function foreignRegion(): RpcError {
  return invalid(
    'The region belongs to another connection, and is valid only there. Use `region.peer`, or get a new grant on this one.',
  )
}

const noArrays: readonly Uint8Array[] = []

/**
 * A message outside any send buffer: its head and its attachments. It is the sink of its own encoding. Its creator and
 * each message that waits with it hold a reference, and the last `release` lets other messages reuse its memory.
 */
export class Encoded implements MessageSink {
  /** Holds the head, and behind it the table of attachments. */
  memory = noMemory
  headBytes = 0
  attachmentCount = 0
  attachedBytes = 0
  /** The attachments other than spans. They are the user's memory until `captureArrays`. */
  arrays = noArrays
  spans: Span[] | undefined = undefined
  /** The sender of the only connection on which it can travel, if it refers to a region. */
  home: object | undefined = undefined
  /** The regions that it refers to, by their references in hexadecimal. */
  regions: Map<string, object> | undefined = undefined
  private capturedArrays: ByteView | undefined = undefined
  private references = 1
  readonly maxBytes = Infinity

  constructor(
    readonly maxDepth = 0,
    readonly leastAttachmentBytes = Infinity,
  ) {}

  /** What `maxMessageBytes` bounds. */
  get byteLength(): number {
    return this.headBytes + this.attachedBytes
  }

  get borrowsArrays(): boolean {
    return this.arrays.length > 0 && this.capturedArrays === undefined
  }

  /** With the table of attachments. */
  get head(): Uint8Array {
    const { buffer, byteOffset } = this.memory.bytes
    return new Uint8Array(buffer, byteOffset, this.headBytes + this.attachmentCount * tableEntryBytes)
  }

  reserve(bytes: number): number {
    this.memory = takeScratch(bytes)
    return 0
  }

  commit(end: number): void {
    this.headBytes = end
  }

  write(head: Uint8Array, attachments: readonly Attachment[]): void {
    this.reserve(head.length + attachments.length * tableEntryBytes)
    this.memory.bytes.set(head)
    this.headBytes = head.length
    if (attachments.length > 0) this.attach(attachments)
  }

  referTo(region: object): Uint8Array {
    this.home ??= (region as Referable).home
    if (this.home !== (region as Referable).home) throw foreignRegion()
    const reference = (region as Referable).reference()
    this.regions ??= new Map()
    this.regions.set(Buffer.from(reference).toString('hex'), region)
    return reference
  }

  /** Copies the arrays, or just the part of them that is `unsent`, and returns the copy. */
  captureArrays(unsent = this.arrays): Uint8Array {
    this.capturedArrays = joinInScratch(unsent)
    const copy = this.capturedArrays.bytes.subarray(0, totalBytes(unsent))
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

  private attach(attachments: readonly Attachment[]): void {
    const arrays: Uint8Array[] = []
    for (const attachment of attachments) {
      const isArray = ArrayBuffer.isView(attachment)
      const length = isArray ? attachment.length : 0
      // Only a getter can have done this.
      if (isArray && length < leastAttachmentBytes)
        throw invalid('a buffer in it was detached or shrunk while it was being read.')
      if (isArray) arrays.push(attachment)
      else if (this.spans === undefined) this.spans = [attachment]
      else this.spans.push(attachment)
      this.memory.view.setUint32(this.headBytes + this.attachmentCount++ * tableEntryBytes, length, true)
      this.attachedBytes += length
    }
    this.arrays = arrays
  }
}
keepOutOfLogs(Encoded)
keepShapeOf(Encoded)

/** The empty body has no memory, so `retain` and `release` ignore it. */
export const noBody = new Encoded()

/** Encodes a value now, to be sent later or more than once. The caller holds a reference to the result. */
export function capture(encoder: Encoder, value: unknown, maxDepth: number): Encoded {
  if (value instanceof Encoded) return value.retain()
  const captured = new Encoded(maxDepth, leastAttachmentBytes)
  encoder.encode(value, captured)
  if (captured.borrowsArrays) captured.captureArrays()
  return captured
}

/** Throws if the body has spans. Errors and topics cannot tell the user when a span is free again. */
export function withoutSpans(encoded: Encoded): Encoded {
  if (encoded.spans === undefined) return encoded
  throw invalid("A span cannot travel in an error's data or a topic's message. Send a view of it.")
}

/** An encoder for one of the protocol's own bodies, whose length is fixed. */
export function fixedSize<Value>(
  byteLength: number,
  write: (view: DataView, at: number, value: Value) => void,
): Encoder {
  return {
    encode(value, sink) {
      const at = sink.reserve(byteLength)
      write(sink.memory.view, at, value as Value)
      sink.commit(at + byteLength)
    },
  }
}
