import { ByteView, RpcError } from '@rdma-rpc/core'
import { totalBytes } from '../encoding/binary.js'
import { borrowAboveBytes, type Encoding, type MessageSink } from '../encoding/encoding.js'

/** A message's body outside any send buffer. */
export interface Encoded {
  readonly parts: readonly Uint8Array[]
  readonly byteLength: number
  /** The only connection on which it can travel, if it refers to a region. */
  readonly home: object | undefined
}

/** A body whose length is known, so that it can be written in place. */
export interface FixedBody<Value> {
  readonly byteLength: number
  write(view: DataView, at: number, value: Value): void
}

/** What the wire needs to know of a region. */
export interface Referable {
  readonly home: object
  reference(): Uint8Array
}

export const noBody: Encoded = { parts: [], byteLength: 0, home: undefined }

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

class Capture implements MessageSink, Encoded {
  parts = noBody.parts
  byteLength = 0
  home: object | undefined

  constructor(readonly maxDepth: number) {}

  get memory(): ByteView {
    return scratch.memory
  }

  reserve(bytes: number): number {
    return scratch.reserve(bytes)
  }

  commit(end: number): void {
    this.commitParts([scratch.take(end)])
  }

  commitParts(parts: Uint8Array[]): void {
    this.parts = parts
    this.byteLength = totalBytes(parts)
  }

  referTo(region: object): Uint8Array {
    this.home ??= (region as Referable).home
    if (this.home !== (region as Referable).home) throw foreignRegion()
    return (region as Referable).reference()
  }
}

/** Encodes a value now, to be sent later or more than once. Large binary values stay borrowed. */
export function capture(encoding: Encoding, value: unknown, maxDepth: number): Encoded {
  const captured = new Capture(maxDepth)
  encoding.encode(value, captured)
  return captured
}

/** For senders that cannot tell the user when the borrowing ends. */
export function withoutBorrowing(encoded: Encoded): Encoded {
  if (encoded.byteLength <= borrowAboveBytes) return encoded
  const parts = encoded.parts.map((part) => (part.byteLength > borrowAboveBytes ? Buffer.from(part) : part))
  return { parts, byteLength: encoded.byteLength, home: encoded.home }
}
