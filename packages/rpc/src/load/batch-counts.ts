import type { BatchObserver } from '../support/middleware-hooks.js'

interface WaitingCall {
  /** On the clock of `performance.now()`. */
  readonly since: number
}

/** One endpoint's part in the batches of all its methods. */
export class BatchCounts {
  batches = 0
  batchedCalls = 0
  batchWaitMs = 0
  /** Oldest first. */
  readonly waiting = new Set<WaitingCall>()
  readonly observers = new Set<BatchObserver>()

  onBatch(method: string, calls: readonly WaitingCall[], now: number): void {
    const waitsMs = calls.map(({ since }) => now - since)
    this.batches++
    this.batchedCalls += calls.length
    for (const waitMs of waitsMs) this.batchWaitMs += waitMs
    for (const observer of this.observers) observer(method, waitsMs)
  }
}
