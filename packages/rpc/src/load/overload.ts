export interface TimedCall {
  /** On the clock of `performance.now()`, or Infinity. */
  readonly deadline: number
  readonly timeoutMs: number
}

/** The weight of a new sample in a moving average. */
export const sampleWeight = 0.25
/** No single turn counts for more than this share of the evidence, so a pause or a costly call proves nothing. */
const leastLateTurns = 4
const leastMemoryMs = 250

/** The time kept for what a server cannot see: the call's way to it, and the reply's way back. */
export function marginOf({ timeoutMs }: TimedCall): number {
  return Math.min(timeoutMs / 4, 100)
}

/**
 * Decides from the measured delay of one queue whether to shed. The queue is served in turns, each of which starts one
 * call or several. As in CoDel, a delay must persist to count: a backlog that clears quickly is no overload.
 */
export class Overload {
  // Moving averages.
  private turnMs = 0
  private callsPerTurn = 1
  /** How much work has gone to calls that started late, as a share of half their margin. 1 means overload. */
  private evidence = 0
  private evidenceExpiresAt = 0

  /** Whether the call has almost used up its time, and the `waiting` calls could not all start within the rest. */
  isLate(call: TimedCall, waiting: number, now: number): boolean {
    const remainingMs = call.deadline - now
    return remainingMs < this.reserveMs(call) && remainingMs < this.waitMs(waiting)
  }

  /** Whether to shed a call whose turn has come. */
  shedsAtTurn(call: TimedCall, waiting: number, now: number): boolean {
    return this.isOverloaded(now) && this.isLate(call, waiting, now) && this.keepEvidence(now)
  }

  /** Whether to refuse a new call, which would start after `ahead` others. */
  shedsOnArrival(call: TimedCall, ahead: number, now: number): boolean {
    if (!this.isOverloaded(now)) return false
    const spareMs = call.deadline - now - this.reserveMs(call)
    // Where turns are so long that no call has time to spare, the newest calls have the best chance.
    return spareMs > 0 && this.waitMs(ahead) > spareMs && this.keepEvidence(now)
  }

  /** `lateCall` is one of the turn's calls that was late at its start, if any was. */
  recordTurn(startedAt: number, now: number, calls: number, lateCall: TimedCall | undefined): void {
    const elapsedMs = now - startedAt
    this.turnMs += sampleWeight * (elapsedMs - this.turnMs)
    this.callsPerTurn += sampleWeight * (calls - this.callsPerTurn)
    if (lateCall === undefined) return
    if (startedAt >= this.evidenceExpiresAt) this.evidence = 0
    this.evidence += Math.min(elapsedMs / (marginOf(lateCall) / 2), 1 / leastLateTurns)
    this.keepEvidence(now)
  }

  private isOverloaded(now: number): boolean {
    return this.evidence >= 1 && now < this.evidenceExpiresAt
  }

  private keepEvidence(now: number): true {
    this.evidenceExpiresAt = now + Math.max(leastMemoryMs, leastLateTurns * this.turnMs)
    return true
  }

  /** A call needs its own turn, and may have waited unseen in its link for another. */
  reserveMs(call: TimedCall): number {
    return marginOf(call) + 2 * this.turnMs
  }

  private waitMs(calls: number): number {
    return (calls / this.callsPerTurn) * this.turnMs
  }
}
