import type { BufferPool, MessageBuffer } from './buffer-pool.js'

/** Counts the receives that were posted at some time and have still not completed one lap of the queue later. */
interface Audit {
  /** It covers the receives with a lower sequence number. */
  readonly before: number
  /** The suspicions that it will settle. */
  readonly suspects: number
  outstanding: number
  completionsLeft: number
}

/**
 * The posted receives of one queue pair, or of a shared receive queue. Every credit and every spare is a promise, and
 * each promise is backed by a posted buffer before the SEND that tells the peer of it.
 *
 * A queue pair that dies in the middle of a message takes a shared receive with it, and no completion need say so.
 * Each such end is therefore made up for with one more buffer, until an audit shows how many were really lost. Those
 * are never reused, since nothing tells them from one that a slow peer is still filling.
 */
export class ReceiveQueue {
  promised = 0
  /** As the last audit found. */
  lost = 0
  private suspects = 0
  private audit: Audit | undefined = undefined
  private posted = 0
  private sequence = 0
  /** By the ids of their requests. */
  private readonly slots: (MessageBuffer | undefined)[] = []
  private readonly freeSlots: number[] = []

  constructor(
    readonly pool: BufferPool,
    private readonly depth: number,
    readonly isShared: boolean,
  ) {}

  /** Posted buffers that may back no promise. */
  get missing(): number {
    return this.lost + this.suspects
  }

  /** How many buffers must be posted before the next SEND. */
  get shortfall(): number {
    return Math.min(this.depth, this.promised + this.lost + this.suspects) - this.posted
  }

  /** Whether a posted buffer keeps memory pinned that its pool wants to let go of. */
  get holdsRetiredMemory(): boolean {
    return this.slots.some((buffer) => buffer?.segment.parked !== undefined)
  }

  /** For a buffer that is about to be posted. Returns the id for its request. */
  add(buffer: MessageBuffer): number {
    const slot = this.freeSlots.pop() ?? this.slots.length
    this.slots[slot] = buffer
    buffer.sequence = this.sequence++
    this.posted++
    return slot
  }

  /** For a receive that has completed, well or not. The caller gives its buffer back to the pool. */
  take(slot: number): MessageBuffer {
    const buffer = this.slots[slot] as MessageBuffer
    this.slots[slot] = undefined
    this.freeSlots.push(slot)
    this.posted--
    if (this.audit !== undefined) this.continueAudit(this.audit, buffer)
    return buffer
  }

  /** That many receives of a shared queue may never complete. */
  suspect(count: number): void {
    if (!this.isShared || count === 0) return
    this.suspects += count
    this.pool.charge(count)
    this.audit ??= this.beginAudit()
  }

  /** Call it once the device's queue is destroyed. */
  clear(): void {
    for (const buffer of this.slots.splice(0)) if (buffer !== undefined) this.pool.give(buffer)
  }

  private beginAudit(): Audit {
    return { before: this.sequence, suspects: this.suspects, outstanding: this.posted, completionsLeft: this.posted }
  }

  private continueAudit(audit: Audit, completed: MessageBuffer): void {
    if (completed.sequence < audit.before) audit.outstanding--
    if (--audit.completionsLeft > 0) return
    const charged = this.missing
    this.lost = audit.outstanding
    this.suspects -= audit.suspects
    this.audit = this.suspects > 0 ? this.beginAudit() : undefined
    this.pool.charge(this.missing)
    this.pool.release(charged)
    // It may have found more than were suspected. If this fails, so does the next reservation, whose caller reports it.
    this.pool.reserve(0).catch(() => {})
  }
}
