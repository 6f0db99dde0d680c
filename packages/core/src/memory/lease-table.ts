import { formatBytes } from '../errors.js'
import type { Logger } from '../logger.js'
import { BlockContents } from './block.js'
import { Lease, type Lessor } from './lease.js'
import type { PoolMemory } from './pool-memory.js'
import { RangeAllocator } from './range-allocator.js'

export interface Allocation {
  readonly contents: BlockContents
  /** How many bytes at the start of the block an earlier block may have written. */
  readonly staleBytes: number
}

/** Knows which ranges of a pool are leased and held. */
export class LeaseTable implements Lessor {
  peakBytes = 0
  private readonly ranges: RangeAllocator
  private readonly leases = new Set<Lease>()
  private readonly forgotten = new FinalizationRegistry<Lease>((lease) => this.releaseForgotten(lease))
  /** Memory from here on was never handed out, so it is zero, and touching it would only make it resident. */
  private pristineFrom = 0
  private holds = 0
  private onLastHoldEnded: (() => void) | undefined

  constructor(
    readonly slab: PoolMemory,
    private readonly logger: Pick<Logger, 'warn'>,
    private readonly onRoom: () => void,
  ) {
    this.ranges = new RangeAllocator(slab.byteLength)
  }

  get usedBytes(): number {
    return this.ranges.usedBytes
  }

  take(bytes: number): Allocation | undefined {
    const range = this.ranges.take(bytes)
    if (range === undefined) return undefined
    const lease = new Lease(this, range, bytes)
    let contents: BlockContents
    try {
      contents = new BlockContents(lease, this.slab.memoryFor(range.offset, bytes))
    } catch (error) {
      this.ranges.give(range)
      throw error
    }
    this.leases.add(lease)
    this.forgotten.register(contents, lease, lease)
    this.peakBytes = Math.max(this.peakBytes, this.usedBytes)
    const staleBytes = this.slab.recycles ? Math.min(bytes, Math.max(0, this.pristineFrom - range.offset)) : 0
    this.pristineFrom = Math.max(this.pristineFrom, range.offset + range.size)
    return { contents, staleBytes }
  }

  reclaim(lease: Lease): void {
    this.leases.delete(lease)
    this.forgotten.unregister(lease)
    this.ranges.give(lease.range)
    this.onRoom()
  }

  countHolds(change: 1 | -1): void {
    this.holds += change
    if (this.holds === 0) this.onLastHoldEnded?.()
  }

  /** Resolves once every hold has ended. */
  releaseAll(): Promise<void> {
    for (const lease of this.leases) lease.closeWithPool()
    return new Promise((resolve) => {
      if (this.holds === 0) resolve()
      else this.onLastHoldEnded = resolve
    })
  }

  private releaseForgotten(lease: Lease): void {
    if (lease.released) return
    lease.release('release')
    // A heap block shares nothing with later blocks, so there is no buffer to wait for.
    if (!this.slab.recycles) lease.endExposure()
    this.logger.warn(
      { bytes: lease.byteLength },
      `A block of ${formatBytes(lease.byteLength)} was garbage-collected without release(). ` +
        'Release every block, or its pool stays exhausted until the collector happens to run.',
    )
  }
}
