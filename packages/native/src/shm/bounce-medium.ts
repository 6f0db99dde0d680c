import type { RemoteKey } from '@rdma-rpc/core'
import type { BorrowedBuffer, BounceMedium } from '../bulk/bounce-medium.js'
import { MemfdSlab } from '../memory/memfd-slab.js'
import type { PeerMemory } from './peer-memory.js'

/** The borrower maps the buffer, and copies each segment straight into it. */
export class ShmBounceMedium implements BounceMedium {
  readonly bufferBytes = 4 * 1024 * 1024
  /** The ring holds several arrays of this size, and stays in the cache. */
  readonly leastBytes = 48 * 1024

  constructor(private readonly peerMemory: PeerMemory) {}

  createBuffer(): MemfdSlab {
    return MemfdSlab.create(this.bufferBytes)
  }

  async borrow(key: RemoteKey, byteLength: number): Promise<BorrowedBuffer> {
    const target = this.peerMemory.bytesAt(key, byteLength)
    return {
      write(offset, bytes) {
        target.set(bytes, offset)
        return true
      },
      close() {},
    }
  }
}
