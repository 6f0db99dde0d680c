import { type RemoteKey, RpcError } from '@rdma-rpc/core'
import type { BorrowedBuffer, BounceMedium } from '../bulk/bounce-medium.js'
import type { MemfdSlab } from '../memory/memfd-slab.js'
import type { DeviceMemory } from './memory/device-memory.js'
import { createOptionalSlab } from './memory/registration.js'
import { isLockedMemoryShort, type OptionalPins, sweepLater } from './optional-pins.js'

/** The borrower copies each segment to the same offset of a pinned buffer of its own, and posts a WRITE from there. */
export class RdmaBounceMedium implements BounceMedium, OptionalPins {
  readonly bufferBytes = 1024 * 1024
  /** A WRITE and its notice pay from about here on, as measured on Soft-RoCE. */
  readonly leastBytes = 48 * 1024
  private openBuffers = 0

  /** `giveWay` starts to close the buffers of both directions. */
  constructor(
    private readonly memory: DeviceMemory,
    private readonly giveWay: () => void,
  ) {}

  createBuffer(): MemfdSlab {
    return this.createSlab(this.bufferBytes)
  }

  sweep(isShort: boolean): boolean {
    if (isShort && this.openBuffers > 0) this.giveWay()
    return this.openBuffers > 0
  }

  async borrow({ addr, rkey }: RemoteKey, byteLength: number): Promise<BorrowedBuffer> {
    const { memory } = this
    const slab = this.createSlab(byteLength)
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

  private createSlab(byteLength: number): MemfdSlab {
    if (isLockedMemoryShort()) throw new RpcError('RESOURCE_EXHAUSTED', 'Locked memory is short.')
    const slab = createOptionalSlab(byteLength)
    this.openBuffers++
    slab.onClose(() => void this.openBuffers--)
    sweepLater(this)
    return slab
  }
}
