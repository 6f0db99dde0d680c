import { performance } from '@rdma-rpc/core'

/** The weight of a new sample in a moving average. */
const weight = 0.25
/** How much longer calls must take than at a quarter of the concurrency to count as queueing. */
const clearSlowdown = 1.5
const lastingSlowdown = 1.1
/** More than this has another cause, as a line four to eight times as long cannot explain it. */
const maxSlowdown = 16
/** A level follows such a rise at once, so that a method which has become slow in itself does not seem to queue. */
const suddenRise = 6
/** How many calls in a row must show it. Few run at a low concurrency, so there fewer will do. */
const maxAgreeing = 8
const minEvidenceLifeMs = 1000
/** A call that is done sooner has waited for nothing, as a hit in a cache. */
const minLatencyMs = 1

/** How things stood when a call started. */
export interface CallStart {
  readonly number: number
  /** It counts the call itself. */
  readonly concurrency: number
  /** Infinity if the call is not timed. */
  readonly time: number
}

const untimed: CallStart = { number: 0, concurrency: 0, time: Infinity }

/**
 * Predicts how long a call of one method will take when its handlers wait in line for something limited, such as a
 * pool of database connections. Such calls finish in about the order in which they started, and take longer the more
 * of them are running. A long poll or a slow but unlimited service shows neither, and so is never predicted to be late.
 */
export class LatencyModel {
  /** Calls that have started, and whose handlers have not finished, cancelled ones included. */
  private running = 0
  private started = 0
  /** By the binary logarithm of how many calls were running at a call's start. */
  private readonly latencyByConcurrency: number[] = new Array(32).fill(Infinity)
  private cutShortShare = 0
  // Moving averages over the calls that ran to their end.
  private latencyMs = 0
  private concurrency = 1
  private disorder = 0
  private intervalMs = 0
  private lastNumber = 0
  private lastTime = 0
  /** The highest `latencyMs` since calls began to queue. */
  private peakMs = 0
  private agreeing = 0
  private queuesUntil = 0
  /** The level that calls are compared with. While they queue it only falls, as the higher ones are crowded too. */
  private uncrowdedLevel = 0

  begin(time: number): CallStart {
    this.running++
    return time === Infinity ? untimed : { number: ++this.started, concurrency: this.running, time }
  }

  /** A call that was `cutShort` by its cancellation shows only that it would have taken longer. */
  end(start: CallStart, cutShort: boolean): void {
    this.running--
    if (start === untimed) return
    const now = performance.now()
    if (now - start.time >= minLatencyMs) this.record(start, now, cutShort)
  }

  /** For a call that starts now, or 0 if nothing shows that it would wait in line. */
  predictMs(now: number): number {
    if (now >= this.queuesUntil || this.running === 0) return 0
    // Calls that give up flatter the first measure of the line's pace, and calls that finish together the second.
    return Math.max(this.latencyMs / this.concurrency, this.intervalMs) * (this.running + 1)
  }

  /** How long the calls that have just finished took. */
  get recentMs(): number {
    return this.latencyMs
  }

  private record({ number, concurrency, time }: CallStart, now: number, cutShort: boolean): void {
    const latencyMs = now - time
    const { latencyByConcurrency } = this
    const level = levelOf(concurrency)
    const known = latencyByConcurrency[level] as number
    if (known === Infinity || latencyMs > suddenRise * known) latencyByConcurrency[level] = latencyMs
    else if (!cutShort || latencyMs > known) latencyByConcurrency[level] = known + weight * (latencyMs - known)
    this.cutShortShare += weight * (Number(cutShort) - this.cutShortShare)
    if (cutShort) return
    this.latencyMs += weight * (latencyMs - this.latencyMs)
    this.concurrency += weight * (concurrency - this.concurrency)
    this.disorder += weight * (Math.abs(number - this.lastNumber) - this.disorder)
    this.lastNumber = number
    this.intervalMs += (weight / 4) * (Math.min(now - this.lastTime, latencyMs) - this.intervalMs)
    this.lastTime = now
    this.peakMs = now < this.queuesUntil ? Math.max(this.peakMs, this.latencyMs) : this.latencyMs
    // It takes clear evidence to begin shedding and little to go on, since each lapse admits a flood.
    const queues = now < this.queuesUntil ? this.stillQueues() : this.beginsToQueue(latencyMs)
    // The evidence expires, or else a method whose calls are all shed could never show that it has recovered.
    this.queuesUntil = queues ? now + Math.max(minEvidenceLifeMs, 2 * this.latencyMs) : 0
  }

  private beginsToQueue(latestMs: number): boolean {
    this.agreeing = this.looksQueued(latestMs) ? this.agreeing + 1 : 0
    return this.agreeing >= Math.min(this.concurrency / 4, maxAgreeing)
  }

  private looksQueued(latestMs: number): boolean {
    if (this.disorder > this.concurrency / 3 + 1) return false
    // When even the calls that finish barely make it, all crowded levels look alike, and the comparison reaches lower.
    const crowdedMs = this.latencyByConcurrency[levelOf(this.concurrency)] as number
    const lowestLevel = this.cutShortShare > 0.5 && this.latencyMs > 0.9 * crowdedMs ? 0 : this.quarterLevel
    for (this.uncrowdedLevel = this.quarterLevel; this.uncrowdedLevel >= lowestLevel; this.uncrowdedLevel--) {
      if (this.latencyMs >= clearSlowdown * this.uncrowdedMs) return latestMs <= maxSlowdown * this.uncrowdedMs
    }
    return false
  }

  private stillQueues(): boolean {
    this.agreeing = 0
    this.uncrowdedLevel = Math.min(this.uncrowdedLevel, this.quarterLevel)
    // Calls that have become quick show that shedding works. Only ones that are slow at any level show that it does not.
    return this.latencyMs >= lastingSlowdown * this.uncrowdedMs || this.latencyMs < this.peakMs / 2
  }

  private get quarterLevel(): number {
    return Math.max(levelOf(this.concurrency) - 2, 0)
  }

  private get uncrowdedMs(): number {
    return this.latencyByConcurrency[this.uncrowdedLevel] as number
  }
}

function levelOf(concurrency: number): number {
  return 31 - Math.clz32(concurrency)
}
