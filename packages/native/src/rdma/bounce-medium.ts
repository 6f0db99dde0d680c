import { keyOf, type Logger, type RemoteKey, RpcError, type TransferRange } from '@rdma-rpc/core'
import type { BorrowedBuffer, BounceMedium } from '../bulk/bounce-medium.js'
import type { MemfdSlab } from '../memory/memfd-slab.js'
import type { DeviceMemory } from './memory/device-memory.js'
import { createOptionalSlab } from './memory/registration.js'
import { isLockedMemoryShort, type OptionalPins, sweepLater } from './optional-pins.js'

/** What the medium uses of its link. */
export interface MediumOwner {
  readonly logger: Logger
  /** Starts to close the buffers of both directions. */
  giveWay(): void
  /** Spreads the write over several paths, and resolves at its end. Undefined if the write is for the first path. */
  spreadWrite(range: TransferRange): Promise<void> | undefined
}

let hasWarned = false

/** The borrower copies each segment to the same offset of a pinned buffer of its own, and posts a WRITE from there. */
export class RdmaBounceMedium implements BounceMedium, OptionalPins {
  readonly bufferBytes = 1024 * 1024
  /** A WRITE and its notice pay from about here on, as measured on Soft-RoCE. */
  readonly leastBytes = 48 * 1024
  private openBuffers = 0

  constructor(
    private readonly memory: DeviceMemory,
    private readonly owner: MediumOwner,
  ) {}

  createBuffer(): MemfdSlab {
    return this.createSlab(this.bufferBytes)
  }

  onNoBuffer(err: unknown): void {
    if (hasWarned || !(err instanceof RpcError) || err.code !== 'RESOURCE_EXHAUSTED') return
    hasWarned = true
    this.owner.logger.warn(
      { err },
      'Locked memory is short, so some large values travel in SENDs, which is slower. Raise the limit with `ulimit -l`.',
    )
  }

  sweep(isShort: boolean): boolean {
    if (isShort && this.openBuffers > 0) this.owner.giveWay()
    return this.openBuffers > 0
  }

  async borrow(key: RemoteKey, byteLength: number): Promise<BorrowedBuffer> {
    const { memory, owner } = this
    const slab = this.createSlab(byteLength)
    const source = await memory.pin(slab.extent(), false).catch((thrown) => {
      void slab.close()
      throw thrown
    })
    const mirror = slab.bytes()
    let allWritten = Promise.resolve()
    return {
      write(offset, bytes) {
        if (!memory.work.hasFreeSlot) return false
        mirror.set(bytes, offset)
        const range = { key, offset, extent: slab.extent(offset, bytes.length) }
        const written = owner.spreadWrite(range) ?? memory.writeNow(keyOf(range), source, offset, bytes.length)
        if (written !== undefined) allWritten = allWritten.then(() => written)
        return written !== undefined
      },
      close: () => void allWritten.then(source.release).then(() => slab.close()),
    }
  }

  private createSlab(byteLength: number): MemfdSlab {
    if (isLockedMemoryShort())
      throw new RpcError('RESOURCE_EXHAUSTED', 'A connection or a pool has just needed the locked memory.')
    const slab = createOptionalSlab(byteLength)
    this.openBuffers++
    slab.onClose(() => void this.openBuffers--)
    sweepLater(this)
    return slab
  }
}
