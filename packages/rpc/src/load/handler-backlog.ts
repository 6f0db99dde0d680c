import { performance } from '@rdma-rpc/core'
import { marginOf, sampleWeight, type TimedCall } from './overload.js'

/** A change of the delay counts as a step once it is this share of the timeout. */
const stepShare = 1 / 16
const stepsOfGrowth = 3
const maxDisorder = 0.15
/** A call that is done sooner has waited for nothing, as a hit in a cache. */
const leastDelayMs = 1
const leastMemoryMs = 1000

/** How things stood when a handler started. */
export interface HandlerStart {
  readonly time: number
  /** The handlers that were running, this one included. */
  readonly running: number
  readonly wasShedding: boolean
}

const untimed: HandlerStart = { time: -Infinity, running: 0, wasShedding: false }

/**
 * Measures a queue that the server cannot see: the handlers of one method that await something limited, such as a pool
 * of database connections. The queue's delay is how long the newest call to get through has taken. Under overload that
 * grows step by step, together with the number of handlers. A pause or a slower service raises it in one jump, and long
 * polls, which end in any order, keep it low.
 */
export class HandlerBacklog {
  /** Handlers that have not finished, those of cancelled calls included. */
  private running = 0
  private newestStartTime = 0
  /** A moving average of how much later calls have overtaken a call, as a share of its time. */
  private disorder = 0
  private lastMissAt = 0
  /** The steps by which the delay has grown, less those by which it has fallen. */
  private steps = 0
  // As of the latest step.
  private stepDelayMs = Infinity
  private stepRunning = 0
  // Moving averages, kept while calls are shed.
  private delayMs = 0
  private ahead = 1
  /** How many handlers were ahead of a call when shedding began. */
  private firstAhead = 0
  private shedsUntil = 0

  /** Whether to refuse a call that would start now. */
  sheds(call: TimedCall, now: number): boolean {
    if (now >= this.shedsUntil || this.running === 0) return false
    if (now + (this.delayMs / this.ahead) * (this.running + 1) + marginOf(call) <= call.deadline) return false
    this.keepShedding(now)
    return true
  }

  /** `now` is undefined for a call without a deadline, which only takes up room. */
  enter(now: number | undefined): HandlerStart {
    const running = ++this.running
    return now === undefined ? untimed : { time: now, running, wasShedding: now < this.shedsUntil }
  }

  /** A handler that `gaveUp` when its call ended shows only that it would have taken longer. */
  leave(start: HandlerStart, call: TimedCall, gaveUp: boolean): void {
    this.running--
    if (start === untimed) return
    const now = performance.now()
    const delayMs = now - start.time
    const hasMissed = now + stepShare * call.timeoutMs >= call.deadline
    if (hasMissed) this.lastMissAt = now
    if (delayMs < leastDelayMs || (gaveUp && !hasMissed)) return
    const overtakenMs = this.newestStartTime - start.time
    this.newestStartTime = Math.max(this.newestStartTime, start.time)
    this.disorder += (sampleWeight / 4) * (Math.max(0, overtakenMs) / delayMs - this.disorder)
    if (now < this.shedsUntil) this.followShedding(start, delayMs, call)
    else if (overtakenMs <= 0) this.followGrowth(start, delayMs, call, now)
  }

  private followGrowth(start: HandlerStart, delayMs: number, call: TimedCall, now: number): void {
    const { timeoutMs } = call
    const change = Math.trunc((delayMs - this.stepDelayMs) / (stepShare * timeoutMs))
    if (change === 0) return
    const hasGrown = change > 0 && start.running > this.stepRunning
    this.steps = hasGrown ? this.steps + 1 : Math.max(0, this.steps + Math.min(change, 0))
    this.stepDelayMs = delayMs
    this.stepRunning = start.running
    // Where one use of the resource takes much of the timeout, calls are late before the last step.
    const steps = this.steps + Number(delayMs + marginOf(call) > timeoutMs)
    if (!hasGrown || delayMs < timeoutMs / 4 || steps < stepsOfGrowth) return
    if (this.disorder > maxDisorder || this.running <= start.running) return
    this.delayMs = delayMs
    this.ahead = this.firstAhead = start.running
    this.keepShedding(now)
  }

  private followShedding({ running, time, wasShedding }: HandlerStart, delayMs: number, call: TimedCall): void {
    if (!wasShedding) return
    // Handlers that give up make the queue seem to drain faster than it does.
    if (time < this.lastMissAt && delayMs / running < this.delayMs / this.ahead) return
    this.delayMs += (sampleWeight / 2) * (delayMs - this.delayMs)
    this.ahead += (sampleWeight / 2) * (running - this.ahead)
    if (this.ahead > Math.max(this.firstAhead / 4, 1.5) || this.delayMs + marginOf(call) <= call.timeoutMs) return
    // Far fewer handlers are no faster, so the method is slow in itself and shedding does not help.
    this.shedsUntil = this.steps = 0
    this.stepDelayMs = Infinity
  }

  private keepShedding(now: number): void {
    this.shedsUntil = now + Math.max(leastMemoryMs, 2 * this.delayMs)
  }
}
