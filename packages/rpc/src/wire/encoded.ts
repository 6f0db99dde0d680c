import { ByteView, keepOutOfLogs, noMemory, RpcError, type Span } from '@rdma-rpc/core'
import { copyRange, totalBytes } from '../encoding/binary.js'
import { borrowAboveBytes, type Encoding, type MessageSink } from '../encoding/encoding.js'
import { withoutTables } from '../encoding/index.js'

export type Encoder = Pick<Encoding, 'encode'>

/** What the wire needs to know of a region. */
export interface Referable {
  /** The outbox of its connection. */
  readonly home: object
  reference(): Uint8Array
}

export function foreignRegion(): RpcError {
  return new RpcError(
    'INVALID_ARGUMENT',
    'The region belongs to another connection, and is valid only there. Use `region.peer`, or get a new grant on this one.',
  )
}

const chunkBytes = 8192

/** Small bodies share a chunk, each part of which is written only once. */
let chunk = new ByteView(Buffer.allocUnsafeSlow(chunkBytes))
let chunkUsed = 0

export const noParts: readonly Uint8Array[] = []

/** A message's body outside any send buffer. It is the sink of its own encoding, and never changes afterwards. */
export class Encoded implements MessageSink {
  byteLength = 0
  /** The outbox of the only connection on which it can travel, if it refers to a region. */
  home: object | undefined = undefined
  /** They travel beside the body. */
  spans: readonly Span[] | undefined = undefined
  /** A body that was written in one piece lies here, from `start` on. Any other is in `pieces`. */
  memory = noMemory
  private start = 0
  /** True if it may hold tables, and then the same body without them once a peer has needed that. */
  plainForm: Encoded | true | undefined = undefined
  private pieces: readonly Uint8Array[] | undefined = undefined

  constructor(readonly maxDepth = 0) {}

  static of(parts: readonly Uint8Array[], home?: object): Encoded {
    const encoded = new Encoded()
    encoded.commitParts(parts)
    encoded.home = home
    return encoded
  }

  get parts(): readonly Uint8Array[] {
    return this.pieces ?? [new Uint8Array(this.memory.bytes.buffer, this.start, this.byteLength)]
  }

  /** False once a borrowed part has been detached. */
  get isIntact(): boolean {
    return this.pieces === undefined || totalBytes(this.pieces) === this.byteLength
  }

  /** Only while it `isIntact`. */
  copyTo(target: ByteView, start: number): void {
    if (this.pieces === undefined) {
      copyRange(this.memory, this.start, this.byteLength, target, start)
      return
    }
    let at = start
    for (const part of this.pieces) {
      if (part.length > 0) target.bytes.set(part, at)
      at += part.length
    }
  }

  /** `room` is memory for it alone, if there is some at hand. */
  reserve(bytes: number, room?: ByteView): number {
    const isLarge = bytes > chunkBytes / 2
    if (!isLarge && chunkUsed + bytes > chunkBytes) {
      chunk = new ByteView(Buffer.allocUnsafeSlow(chunkBytes))
      chunkUsed = 0
    }
    this.memory = isLarge ? (room ?? new ByteView(Buffer.allocUnsafeSlow(bytes))) : chunk
    this.start = isLarge ? 0 : chunkUsed
    return this.start
  }

  commit(end: number): void {
    this.byteLength = end - this.start
    if (this.memory === chunk) chunkUsed = end
  }

  commitParts(parts: readonly Uint8Array[]): void {
    this.pieces = parts
    this.byteLength = totalBytes(parts)
  }

  acceptTables(): boolean {
    this.plainForm = true
    return true
  }

  /** For a peer that takes no tables. All such peers of a topic share the work. */
  withoutTables(): Encoded {
    if (this.plainForm !== true) return this.plainForm ?? this
    const [first, ...rest] = this.parts as [Uint8Array, ...Uint8Array[]]
    const head = withoutTables(first)
    const plain = Encoded.of([head, ...rest], this.home)
    // Not the sum of the parts, so that it still shows if a borrowed one has been detached.
    plain.byteLength = this.byteLength - first.length + head.length
    plain.spans = this.spans
    this.plainForm = plain
    return plain
  }

  attachSpans(spans: readonly Span[]): void {
    this.spans = spans
  }

  referTo(region: object): Uint8Array {
    this.home ??= (region as Referable).home
    if (this.home !== (region as Referable).home) throw foreignRegion()
    return (region as Referable).reference()
  }
}
keepOutOfLogs(Encoded)

export const noBody = Encoded.of(noParts)

/** Encodes a value now, to be sent later or more than once. Large binary values stay borrowed. */
export function capture(encoder: Encoder, value: unknown, maxDepth: number): Encoded {
  if (value instanceof Encoded) return value
  const captured = new Encoded(maxDepth)
  encoder.encode(value, captured)
  return captured
}

/** For senders that cannot tell the user when the borrowing ends. */
export function withoutBorrowing(encoded: Encoded): Encoded {
  if (encoded.spans !== undefined) {
    throw new RpcError(
      'INVALID_ARGUMENT',
      "A span cannot travel in an error's data or a topic's message. Send a view of it.",
    )
  }
  if (encoded.byteLength <= borrowAboveBytes) return encoded
  const copy = Encoded.of(copyBorrowed(encoded.parts), encoded.home)
  if (encoded.plainForm !== undefined) copy.acceptTables()
  return copy
}

export function copyBorrowed(parts: readonly Uint8Array[]): Uint8Array[] {
  return parts.map((part) => (part.byteLength > borrowAboveBytes ? Buffer.from(part) : part))
}

/** For the protocol's own bodies of one length. */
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
