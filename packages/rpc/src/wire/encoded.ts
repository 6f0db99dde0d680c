import { ByteView, keepOutOfLogs, RpcError } from '@rdma-rpc/core'
import { totalBytes } from '../encoding/binary.js'
import { borrowAboveBytes, type Encoding, type MessageSink } from '../encoding/encoding.js'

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

/** Room for messages that cannot go straight into a link. Small ones share a chunk, which is written only once. */
class Scratch {
  private chunk = new ByteView(Buffer.allocUnsafeSlow(chunkBytes))
  private used = 0
  memory = this.chunk

  reserve(bytes: number): number {
    if (bytes > chunkBytes / 2) {
      this.memory = new ByteView(Buffer.allocUnsafeSlow(bytes))
      return 0
    }
    if (this.used + bytes > chunkBytes) {
      this.chunk = new ByteView(Buffer.allocUnsafeSlow(chunkBytes))
      this.used = 0
    }
    this.memory = this.chunk
    return this.used
  }

  take(end: number): Uint8Array {
    const { memory, used } = this
    this.memory = this.chunk
    if (memory !== this.chunk) return new Uint8Array(memory.bytes.buffer, 0, end)
    this.used = end
    return new Uint8Array(memory.bytes.buffer, used, end - used)
  }
}

export const scratch = new Scratch()

export const noParts: readonly Uint8Array[] = []

/** A message's body outside any send buffer. It is the sink of its own encoding, and never changes afterwards. */
export class Encoded implements MessageSink {
  parts = noParts
  byteLength = 0
  /** The outbox of the only connection on which it can travel, if it refers to a region. */
  home: object | undefined

  constructor(readonly maxDepth = 0) {}

  static of(parts: readonly Uint8Array[], home?: object): Encoded {
    const encoded = new Encoded()
    encoded.commitParts(parts)
    encoded.home = home
    return encoded
  }

  get memory(): ByteView {
    return scratch.memory
  }

  reserve(bytes: number): number {
    return scratch.reserve(bytes)
  }

  commit(end: number): void {
    this.commitParts([scratch.take(end)])
  }

  commitParts(parts: readonly Uint8Array[]): void {
    this.parts = parts
    this.byteLength = totalBytes(parts)
  }

  referTo(region: object): Uint8Array {
    this.home ??= (region as Referable).home
    if (this.home !== (region as Referable).home) throw foreignRegion()
    return (region as Referable).reference()
  }
}
keepOutOfLogs(Encoded)

export const noBody = new Encoded()

/** Encodes a value now, to be sent later or more than once. Large binary values stay borrowed. */
export function capture(encoder: Encoder, value: unknown, maxDepth: number): Encoded {
  if (value instanceof Encoded) return value
  const captured = new Encoded(maxDepth)
  encoder.encode(value, captured)
  return captured
}

/** For senders that cannot tell the user when the borrowing ends. */
export function withoutBorrowing(encoded: Encoded): Encoded {
  if (encoded.byteLength <= borrowAboveBytes) return encoded
  return Encoded.of(copyBorrowed(encoded.parts), encoded.home)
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
