import type { ByteView, LinkReceiver, LinkSender, RemoteKey, RemoteMemory } from '@rdma-rpc/core'
import type { MemfdSlab } from '../memory/memfd-slab.js'

/** The peer's bounce buffer, as its borrower fills it. */
export interface BorrowedBuffer {
  /**
   * Captures `bytes` for that offset. They are there by the time a frame that is committed afterwards arrives. Returns
   * false, having done nothing, if the link is too busy: the link then calls `Bulk.onRoom` later.
   */
  write(offset: number, bytes: Uint8Array): boolean
  close(): void
}

/** What differs between the links that have bounce buffers. */
export interface BounceMedium {
  readonly bufferBytes: number
  /** A shorter segment is cheaper to send in a frame. */
  readonly leastBytes: number
  /** Memory to lend to the peer. Throws if there is none to spare. */
  createBuffer(): MemfdSlab
  /** Rejects if this end lacks the memory that it needs. */
  borrow(key: RemoteKey, byteLength: number): Promise<BorrowedBuffer>
  /** Told why a buffer could not be lent or borrowed. */
  onNoBuffer?(cause: unknown): void
}

/** The part of a link that `Bulk` uses. */
export interface BulkLink extends LinkSender, Pick<RemoteMemory, 'grant'> {
  readonly receiver: LinkReceiver | undefined
  /** Hands the receiver these frames, none of which is a segment or about a bounce buffer. */
  deliverFrames(memory: ByteView, start: number, end: number): void
}
