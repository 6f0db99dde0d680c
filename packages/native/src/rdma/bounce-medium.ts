import type { RemoteKey } from '@rdma-rpc/core'
import type { BorrowedBuffer, BounceMedium } from '../bulk/bounce-medium.js'
import { MemfdSlab } from '../memory/memfd-slab.js'
import type { DeviceMemory } from './memory/device-memory.js'

/** The borrower copies each segment to the same offset of a pinned buffer of its own, and posts a WRITE from there. */
export class RdmaBounceMedium implements BounceMedium {
  readonly bufferBytes = 1024 * 1024
  /** A WRITE and its notice pay from about here on, as measured on Soft-RoCE. */
  readonly leastBytes = 48 * 1024

  constructor(private readonly memory: DeviceMemory) {}

  createBuffer(): MemfdSlab {
    return MemfdSlab.createPrivate(this.bufferBytes)
  }

  async borrow({ addr, rkey }: RemoteKey, byteLength: number): Promise<BorrowedBuffer> {
    const { memory } = this
    const slab = MemfdSlab.createPrivate(byteLength)
    const source = await memory.pin(slab.extent(), false).catch((thrown) => {
      void slab.close()
      throw thrown
    })
    const mirror = slab.bytes()
    let lastWrite = Promise.resolve()
    return {
      write(offset, bytes) {
        if (!memory.work.hasFreeSlot) return false
        mirror.set(bytes, offset)
        const written = memory.writeNow({ addr: addr + BigInt(offset), rkey }, source, offset, bytes.length)
        if (written !== undefined) lastWrite = written
        return written !== undefined
      },
      // A queue pair completes its requests in order.
      close: () => void lastWrite.then(source.release).then(() => slab.close()),
    }
  }
}
