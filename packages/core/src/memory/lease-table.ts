import { formatBytes } from '../errors.js'
import type { Logger } from '../logger.js'
import { nextTurn } from '../timers.js'
import { BlockContents, PoolBlock } from './block.js'
import { Lease, type LeaseOwner } from './lease.js'
import type { BlockMemory, ForeignMemory, PoolMemory } from './pool-memory.js'
import { type Range, RangeAllocator } from './range-allocator.js'
import type { Block } from './types.js'

export interface Allocation {
  readonly contents: BlockContents
  /** How many bytes at the start of the block an earlier block may have written. */
  readonly staleBytes: number
}

export interface Wanted {
  readonly byteLength: number
  /** The block takes it over. */
  readonly foreign: ForeignMemory | undefined
}

/** A few milliseconds' work, if each has a view to detach. */
const releasesPerTurn = 2048

/** Knows which ranges of a pool are leased and held. */
export class LeaseTable implements LeaseOwner {
  peakBytes = 0
  private readonly ranges: RangeAllocator
  private readonly leases = new Set<Lease>()
  private readonly forgotten = new FinalizationRegistry<Lease>((lease) => this.releaseForgotten(lease))
  /** Memory from here on was never handed out, so it is zero, and touching it would only make it resident. */
  private unusedFrom = 0
  private holds = 0
  private onLastHoldEnded: (() => void) | undefined = undefined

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
    const staleBytes = this.slab.recycles ? Math.min(bytes, Math.max(0, this.unusedFrom - range.offset)) : 0
    try {
      return { contents: this.lease(range, bytes, this.slab.memoryFor(range.offset, bytes)), staleBytes }
    } catch (error) {
      this.ranges.give(range)
      throw error
    }
  }

  /** All of them, not zeroed, if that leaves a free range of `spareBytes`. Otherwise none. */
  takeAll(wanted: readonly Wanted[], spareBytes: number, atEdge: boolean): BlockContents[] | undefined {
    const ranges: Range[] = []
    let memories: BlockMemory[] | undefined
    try {
      for (const { byteLength } of wanted) {
        const range = this.ranges.take(byteLength, atEdge)
        if (range === undefined) return undefined
        ranges.push(range)
      }
      if (spareBytes > 0 && !this.ranges.hasRoom(spareBytes)) return undefined
      memories = wanted.map(
        ({ byteLength, foreign }, index) =>
          foreign?.memory ?? this.slab.memoryFor((ranges[index] as Range).offset, byteLength),
      )
    } finally {
      if (memories === undefined) for (const range of ranges) this.ranges.give(range)
    }
    return wanted.map(({ byteLength, foreign }, index) =>
      this.lease(ranges[index] as Range, byteLength, memories[index] as BlockMemory, foreign),
    )
  }

  reclaim(lease: Lease): void {
    this.forget(lease)
    this.ranges.give(lease.range)
    lease.foreign?.release()
    this.onRoom()
  }

  renew(lease: Lease): Block {
    const { range, byteLength } = lease
    this.forget(lease)
    return new PoolBlock(this.lease(range, byteLength, this.slab.memoryFor(range.offset, byteLength)))
  }

  countHolds(change: 1 | -1): void {
    this.holds += change
    if (this.holds === 0) this.onLastHoldEnded?.()
  }

  /** Resolves once every hold has ended. */
  async releaseAll(): Promise<void> {
    let released = 0
    for (const lease of this.leases) {
      lease.closeWithPool()
      if (++released % releasesPerTurn === 0) await nextTurn()
    }
    return new Promise((resolve) => {
      if (this.holds === 0) resolve()
      else this.onLastHoldEnded = resolve
    })
  }

  private lease(range: Range, bytes: number, memory: BlockMemory, foreign?: ForeignMemory): BlockContents {
    const lease = new Lease(this, range, bytes, foreign)
    const contents = new BlockContents(lease, memory)
    this.leases.add(lease)
    this.forgotten.register(contents, lease, lease)
    this.peakBytes = Math.max(this.peakBytes, this.usedBytes)
    if (foreign === undefined) this.unusedFrom = Math.max(this.unusedFrom, range.offset + range.size)
    return contents
  }

  private forget(lease: Lease): void {
    this.leases.delete(lease)
    this.forgotten.unregister(lease)
  }

  private releaseForgotten(lease: Lease): void {
    if (lease.released) return
    lease.release('release')
    // A heap block shares nothing with later blocks, so there is no buffer to wait for.
    if (!this.slab.recycles) lease.forgetUserBuffer()
    this.logger.warn(
      { bytes: lease.byteLength },
      `A block of ${formatBytes(lease.byteLength)} was garbage-collected without release(). ` +
        'Release every block, or its pool stays exhausted until the collector happens to run.',
    )
  }
}
