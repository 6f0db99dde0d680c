import { clearTimeout, performance, setImmediate, setTimeout } from '@rdma-rpc/core'
import { CallQueue } from '../../load/call-queue.js'
import { Overload, type TimedCall } from '../../load/overload.js'
import type { BatchEntry } from './batch-entry.js'

export interface BatchLimits {
  readonly maxSize: number
  readonly maxWaitMs: number
  readonly concurrency: number
}

/** Waiting for more calls may take this share of a call's time at most. */
const maxWaitShare = 1 / 4

/** The waiting calls that have one key. */
class Group extends CallQueue<BatchEntry> {
  /** When a batch has to start, full or not. */
  dueAt = Infinity
}

/** The queue before one batch function. It decides which calls make up each batch, and when that starts. */
export class Batcher {
  queuedCalls = 0
  /** By key, in the order of their turns. */
  private readonly groups = new Map<unknown, Group>()
  private readonly overload = new Overload()
  private runningBatches = 0
  private isScheduled = false
  private timer: NodeJS.Timeout | undefined = undefined

  constructor(
    private readonly limits: BatchLimits,
    /** Settles all of the entries, and never rejects. */
    private readonly runBatch: (entries: readonly BatchEntry[]) => Promise<void>,
  ) {}

  /** Whether to refuse a call before its input is decoded. A full batch may always gather. */
  sheds(call: TimedCall, now: number): boolean {
    const { maxSize, concurrency } = this.limits
    return this.queuedCalls >= maxSize * concurrency && this.overload.shedsOnArrival(call, this.queuedCalls, now)
  }

  add(entry: BatchEntry, key: unknown): void {
    let group = this.groups.get(key)
    if (group === undefined) {
      group = new Group(this)
      this.groups.set(key, group)
    }
    const dueAt = this.dueAtOf(entry)
    const isSooner = group.length === 0 || dueAt < group.dueAt
    if (isSooner) group.dueAt = dueAt
    entry.waitIn(group.add(entry, entry.since))
    if (isSooner || group.length >= this.limits.maxSize) this.schedule()
  }

  private dueAtOf(entry: BatchEntry): number {
    const remainingMs = entry.deadline - entry.since
    const spareMs = Math.min(maxWaitShare * remainingMs, remainingMs - this.overload.reserveMs(entry))
    return entry.since + Math.max(0, Math.min(this.limits.maxWaitMs, spareMs))
  }

  private updateDueAt(group: Group): void {
    group.dueAt = Infinity
    for (let place = group.first; place !== undefined; place = place.next) {
      group.dueAt = Math.min(group.dueAt, this.dueAtOf(place.call))
    }
  }

  /**
   * Each batch starts in a task of its own. By then every connection has been read, and the microtasks that capture
   * the results of the batch before have run.
   */
  private schedule(): void {
    if (this.isScheduled || this.runningBatches >= this.limits.concurrency) return
    this.isScheduled = true
    setImmediate(() => this.startNext())
  }

  private startNext(): void {
    const now = performance.now()
    let dueAt = Infinity
    this.isScheduled = false
    clearTimeout(this.timer)
    for (const [key, group] of this.groups) {
      if (group.length === 0) this.groups.delete(key)
      else if (group.length < this.limits.maxSize && group.dueAt > now) dueAt = Math.min(dueAt, group.dueAt)
      else {
        this.startFrom(key, group, now)
        return
      }
    }
    if (dueAt !== Infinity) this.timer = setTimeout(() => this.schedule(), dueAt - now)
  }

  private startFrom(key: unknown, group: Group, now: number): void {
    const entries = this.take(group, now)
    const lateCall = entries.find((entry) => this.overload.isLate(entry, this.queuedCalls + entries.length, now))
    // The other keys go first next time.
    this.groups.delete(key)
    if (group.length > 0) this.groups.set(key, group)
    if (group.length < this.limits.maxSize) this.updateDueAt(group)
    if (entries.length > 0) {
      this.runningBatches++
      void this.runBatch(entries).then(() => {
        this.runningBatches--
        this.overload.recordTurn(now, performance.now(), entries.length * this.limits.concurrency, lateCall)
        if (this.groups.size > 0) this.schedule()
      })
    }
    if (this.groups.size > 0) this.schedule()
  }

  private take(group: Group, now: number): BatchEntry[] {
    const { maxSize } = this.limits
    const entries: BatchEntry[] = []
    while (group.first !== undefined && entries.length < maxSize) {
      const entry = group.first.call
      // Shedding helps only the calls that this batch has no room for.
      const othersWait = this.queuedCalls > Math.min(group.length, maxSize - entries.length)
      const mayShed = othersWait && entry.dispatcher?.sheds === true
      if (now >= entry.deadline) entry.expire()
      else if (mayShed && this.overload.shedsAtTurn(entry, this.queuedCalls + entries.length, now)) entry.shed(this)
      else {
        entry.leaveQueue()
        entries.push(entry)
      }
    }
    return entries
  }
}

/** By the handler that `batched()` has made. */
export const batchers = new WeakMap<object, Batcher>()
