// Binary values and regions follow the head of a message. Every encoding hands them to these two classes, which alone
// decide what is copied, borrowed or shared.
import { type Block, type ByteView, invalid, type Span } from '@rdma-rpc/core'
import { type ArrayKind, copyArray, copyBytes, paddingAfter, totalBytes } from './binary.js'
import { type MessageSink, type MessageSource, regionReferenceBytes } from './encoding.js'
import { cannotSend, malformed } from './faults.js'
import { readText } from './text.js'

const paddings = Array.from({ length: 8 }, (_, length) => new Uint8Array(length))

export class BinaryWriter {
  /** They are still the user's memory. */
  private readonly pieces: Uint8Array[] = []
  private readonly alignments: number[] = []
  private pieceBytes = 0
  private spans: Span[] | undefined = undefined

  /** The piece starts at a multiple of `alignment`, at most 8, within the message. Returns its length. */
  add(piece: Uint8Array, alignment: number): number {
    const { length } = piece
    this.pieces.push(piece)
    this.alignments.push(alignment)
    this.pieceBytes += length
    return length
  }

  addRegion(region: object, alignment: number, sink: MessageSink): number {
    return this.add(sink.referTo(region), alignment)
  }

  /** It adds no bytes to the message. Returns its length. */
  addSpan(span: Span): number {
    if (span.byteLength === 0) throw invalid('it is an empty span, and a block has at least one byte.')
    this.spans ??= []
    this.spans.push(span)
    return span.byteLength
  }

  /** Sends `head` and the pieces as one message. */
  commit(head: readonly Uint8Array[], sink: MessageSink): void {
    const { pieces, alignments } = this
    // Only a getter can have done this.
    if (totalBytes(pieces) !== this.pieceBytes) {
      throw cannotSend([], 'a buffer in it was detached or shrunk while it was being read.')
    }
    let length = totalBytes(head)
    const parts = head.slice()
    for (let index = 0; index < pieces.length; index++) {
      const piece = pieces[index] as Uint8Array
      const padding = paddingAfter(length, alignments[index] as number)
      if (padding > 0) parts.push(paddings[padding] as Uint8Array)
      if (piece.length > 0) parts.push(piece)
      length += padding + piece.length
    }
    if (this.spans === undefined) copyInto(sink, parts, length)
    else sink.write(Buffer.concat(parts), this.spans)
  }
}

function copyInto(sink: MessageSink, parts: readonly Uint8Array[], length: number): void {
  let at = sink.reserve(length)
  const { bytes } = sink.memory
  for (const part of parts) {
    bytes.set(part, at)
    at += part.length
  }
  sink.commit(at)
}

/** Each method takes the next piece, and returns a value that the user may keep. The lengths are the peer's. */
export class BinaryReader {
  private spans = 0

  /** The message lies between `start` and `end`, and its head ends at `next`. */
  constructor(
    private readonly memory: ByteView,
    private readonly start: number,
    public next: number,
    private readonly end: number,
    private readonly source: MessageSource,
  ) {}

  bytes(length: number, alignment: number): Uint8Array {
    const from = this.take(length, alignment)
    return copyBytes(this.memory, from, this.next)
  }

  array<V>(kind: ArrayKind<V>, length: number, alignment: number): V {
    const from = this.take(length, alignment)
    const count = length / kind.BYTES_PER_ELEMENT
    if (!Number.isInteger(count)) throw badPiece()
    return copyArray(kind, this.memory, from, this.next)
  }

  arrayBuffer(length: number, alignment: number): ArrayBufferLike {
    return copyBytes(this.memory, this.take(length, alignment), this.next).buffer
  }

  utf8(length: number): string {
    return readText(this.memory, this.take(length, 1), this.next)
  }

  utf16(length: number, alignment: number): string {
    if (length % 2 !== 0) throw badPiece()
    return this.memory.bytes.toString('utf16le', this.take(length, alignment), this.next)
  }

  region(length: number, alignment: number): object {
    if (length !== regionReferenceBytes) throw badPiece()
    return this.source.regionAt(this.memory, this.take(length, alignment))
  }

  block(length: number): Block {
    const block = this.source.takeAttachment(this.spans++)
    if (block instanceof ArrayBuffer || block.byteLength !== length)
      throw malformed('it names a span that did not come with it')
    return block
  }

  finish(): void {
    if (this.next !== this.end) throw malformed('bytes follow the value')
  }

  private take(length: number, alignment: number): number {
    const from = this.next + paddingAfter(this.next - this.start, alignment)
    if (length >>> 0 !== length || length > this.end - from) throw badPiece()
    this.next = from + length
    return from
  }
}

function badPiece(): Error {
  return malformed('a length in it does not fit its data')
}

/** Sends a message that is one binary value and nothing else. */
export function writeWhole(piece: Uint8Array, sink: MessageSink): void {
  const { length } = piece
  const at = sink.reserve(length)
  sink.memory.bytes.set(piece, at)
  sink.commit(at + length)
}

export function readWhole(memory: ByteView, start: number, end: number, source: MessageSource): Uint8Array {
  return new BinaryReader(memory, start, start, end, source).bytes(end - start, 1)
}
