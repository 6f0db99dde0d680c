/** How long a waiter first holds up those behind it. It doubles each time, so slow handlers cannot starve a waiter. */
export const patienceMs = 500

/** What the messages that have passed one waiter still hold of the pool. */
export interface Passers {
  bytes: number
}

export interface QueuedMessage {
  readonly bytes: number
  /** Stands for its connection. */
  readonly sender: object
  /** Whether it may get in where a smaller message cannot. */
  readonly isPrivileged: boolean
}

class Waiter {
  passers: Passers = { bytes: 0 }
  private patienceMs = patienceMs
  private blocksSince: number | undefined

  constructor(
    readonly since: number,
    /** While the pool's use without the passers is at least this, the waiter cannot get in anyway. */
    private hopelessBytes: number,
  ) {
    this.blocksSince = since
  }

  letsOthersPass(usedBytes: number, now: number): boolean {
    if (usedBytes - this.passers.bytes < this.hopelessBytes) {
      this.blocksSince ??= now
      if (now - this.blocksSince < this.patienceMs) return false
      // The blocks that are left are long-lived, so holding others up is futile until one of them is released.
      this.hopelessBytes = Math.min(this.hopelessBytes, usedBytes)
      this.passers = { bytes: 0 }
      this.patienceMs *= 2
    }
    this.blocksSince = undefined
    return true
  }
}

/**
 * Messages that wait for room in a pool, served in order with backfilling. Smaller messages pass a waiter for as long
 * as older blocks keep it out anyway. Once only the passers are in its way, no more are let by.
 */
export class IntakeQueue<Message extends QueuedMessage> {
  readonly waiters = new Map<Message, Waiter>()
  /** No waiter is smaller, so a search for one that could pass may stop here. */
  private leastBytes = Infinity

  constructor(
    private readonly pool: { readonly usedBytes: number; readonly slab: { readonly byteLength: number } },
    /** Whether the messages of one sender may pass each other. */
    private readonly reorders: boolean,
    /** Returns false if there is no room yet. */
    private readonly tryServe: (message: Message, passed: readonly Passers[], now: number) => boolean,
  ) {}

  add(message: Message, now: number): void {
    if (this.waiters.size === 0) this.leastBytes = Infinity
    this.leastBytes = Math.min(this.leastBytes, message.isPrivileged ? 0 : message.bytes)
    this.waiters.set(message, new Waiter(now, this.pool.slab.byteLength - message.bytes + 1))
  }

  serve(now: number): void {
    const passed: Passers[] = []
    let heldSenders: Set<object> | undefined
    let refusedBytes = Infinity
    for (const [message, waiter] of this.waiters) {
      if (heldSenders?.has(message.sender)) continue
      if (message.bytes < refusedBytes || message.isPrivileged) {
        if (this.tryServe(message, passed, now)) continue
        refusedBytes = Math.min(refusedBytes, message.bytes)
        if (!waiter.letsOthersPass(this.pool.usedBytes, now) || refusedBytes <= this.leastBytes) return
        passed.push(waiter.passers)
      }
      if (!this.reorders) heldSenders = (heldSenders ?? new Set()).add(message.sender)
    }
  }
}
