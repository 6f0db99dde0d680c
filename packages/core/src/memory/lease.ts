import { RpcError } from '../errors.js'
import { IdTable } from '../id-table.js'
import type { Extent, Hold, Slab } from './extent.js'
import type { ForeignMemory } from './pool-memory.js'
import type { Range } from './range-allocator.js'
import type { Block } from './types.js'

/** What a lease needs of its pool. */
export interface LeaseOwner {
  readonly slab: Slab
  /** Called with 1 when a hold begins, and with -1 when it ends. */
  countHolds(change: 1 | -1): void
  reclaim(lease: Lease): void
  /** In place of `reclaim`: a new block gets the lease's range, as it is. */
  renew(lease: Lease): Block
}

/** Holds the ArrayBuffer that user code has of a block. */
export interface UserBufferOwner {
  /** Returns false if user code has moved the buffer, and so can still reach the memory. */
  detachUserBuffer(): boolean
}

class OpenHold implements Hold {
  constructor(
    private readonly lease: Lease,
    readonly id: number,
    readonly extent: Extent,
    readonly onRelease: (() => void) | undefined,
    readonly onPoolClose: (() => void) | undefined,
  ) {}

  get isSole(): boolean {
    return this.lease.isLeftTo(this.id)
  }

  toBlock(): Block | undefined {
    return this.isSole ? this.lease.renew(this.id) : undefined
  }

  end(): void {
    this.lease.endHold(this.id)
  }
}

/**
 * The pool's record of a block. Its range is reused once the block is released, no hold is open and no ArrayBuffer
 * reaches it. It refers to the block only through open holds, so that a forgotten block can be collected.
 */
export class Lease {
  /** Set while the block counts as a call's input. It runs at the release. */
  stopCounting: (() => void) | undefined = undefined
  private releasedBy: 'release' | 'close' | undefined = undefined
  private holds: IdTable<OpenHold> | undefined = undefined
  private nextHoldId = 0
  private userBufferOwner: WeakRef<UserBufferOwner> | undefined = undefined
  private reclaimed = false

  constructor(
    readonly owner: LeaseOwner,
    readonly range: Range,
    readonly byteLength: number,
    /** With this the range only counts against the pool, and is never touched. */
    readonly foreign?: ForeignMemory,
  ) {}

  get released(): boolean {
    return this.releasedBy !== undefined
  }

  /** `what` starts the error's sentence. */
  checkLive(what: string): void {
    if (this.releasedBy === undefined) return
    const why = this.releasedBy === 'close' ? 'whose pool is closed' : 'that was released'
    throw new RpcError('FAILED_PRECONDITION', `${what} belongs to a block ${why}. Allocate a new block.`)
  }

  hold(extent: Extent, onRelease?: () => void, onPoolClose?: () => void): Hold {
    const hold = new OpenHold(this, this.nextHoldId++, extent, onRelease, onPoolClose)
    this.holds ??= new IdTable()
    this.holds.add(hold)
    this.owner.countHolds(1)
    return hold
  }

  endHold(id: number): void {
    if (!this.holds?.delete(id)) return
    this.reclaimIfUnused()
    this.owner.countHolds(-1)
  }

  isLeftTo(holdId: number): boolean {
    const { holds } = this
    return this.released && this.userBufferOwner === undefined && holds?.size === 1 && holds.get(holdId) !== undefined
  }

  renew(holdId: number): Block {
    this.reclaimed = true
    const block = this.owner.renew(this)
    this.endHold(holdId)
    return block
  }

  trackUserBuffer(owner: UserBufferOwner): void {
    this.userBufferOwner = new WeakRef(owner)
  }

  /** No ArrayBuffer reaches the range any more. */
  forgetUserBuffer(): void {
    this.userBufferOwner = undefined
    this.reclaimIfUnused()
  }

  release(by: 'release' | 'close'): void {
    if (this.released) return
    this.releasedBy = by
    if (this.userBufferOwner?.deref()?.detachUserBuffer()) this.userBufferOwner = undefined
    this.tellHolders('onRelease')
    this.reclaimIfUnused()
    this.stopCounting?.()
  }

  closeWithPool(): void {
    this.release('close')
    this.tellHolders('onPoolClose')
  }

  /** One holder may end another's hold. */
  private tellHolders(event: 'onRelease' | 'onPoolClose'): void {
    const { holds } = this
    if (holds !== undefined) for (const { id } of holds.all()) holds.get(id)?.[event]?.()
  }

  private reclaimIfUnused(): void {
    if (!this.released || this.reclaimed || this.userBufferOwner !== undefined || this.holds?.size) return
    this.reclaimed = true
    this.owner.reclaim(this)
  }
}
