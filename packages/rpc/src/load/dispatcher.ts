import { performance, setImmediate } from '@rdma-rpc/core'
import type { ServerStats, Stats } from '../api/endpoints.js'
import { BatchCounts } from './batch-counts.js'
import type { ArrivedCall, CallQueue } from './call-queue.js'
import { CostMeter } from './cost-meter.js'
import { Overload, type TimedCall } from './overload.js'

/** Calls that seem cheap can set off work that comes later, so their number is bounded too. */
const maxCallsPerTurn = 256
const longestTurnMs = 25
/** Past this a connection's oldest call starts at once, so that the link holds its sender back. */
const maxQueueBytes = 32 * 1024 * 1024

/**
 * Decides when each call of an endpoint starts. Normally that is while its frame is read. Once handlers have used up
 * their part of a turn, calls wait here and not unseen in the links. So their clocks run from their true arrival,
 * connections take turns, and the delay that decides about shedding can be measured.
 */
export class Dispatcher {
  shedCalls = 0
  queuedCalls = 0
  readonly batches = new BatchCounts()
  private readonly meter = new CostMeter()
  private readonly overload = new Overload()
  /** The queues that take turns. A queue that cancellations have emptied leaves at its next turn. */
  private readonly round: CallQueue[] = []
  private nextInRound = 0
  private spentMs = 0
  private turnIsScheduled = false
  // Of the calls that have left the queues since the latest turn began.
  private turnStartedAt = 0
  private startedCalls = 0
  private lateCall: TimedCall | undefined = undefined

  constructor(
    readonly sheds: boolean,
    private readonly endpoint: { readonly connectionCount: number },
  ) {}

  /** Calls that wait for their batch count as queued too. */
  stats(): Omit<ServerStats, keyof Stats | 'memoryBytes' | 'maxMemoryBytes'> {
    const { batches, batchedCalls, batchWaitMs, waiting } = this.batches
    const now = performance.now()
    const [firstForBatch] = waiting
    const since = this.round.reduce(
      (oldest, { first }) => Math.min(oldest, first?.since ?? now),
      firstForBatch?.since ?? now,
    )
    const queuedCalls = this.queuedCalls + waiting.size
    return { shedCalls: this.shedCalls, queuedCalls, queueDelayMs: now - since, batches, batchedCalls, batchWaitMs }
  }

  /** `clock` tells when the call arrived, and is asked only if that matters. */
  dispatch(call: ArrivedCall, queue: CallQueue, clock: { readonly arrivalTime: number }): void {
    const hasDeadline = call.deadline !== Infinity
    const turnMs = hasDeadline ? turnMsOf(call) : longestTurnMs
    // Waiting splits a batch's replies, and without a deadline or another connection it helps nobody. One-way messages
    // have no replies, and their sender cannot close until they have been read.
    const isTurnOver = this.spentMs >= turnMs && (hasDeadline || call.id === 0 || this.endpoint.connectionCount > 1)
    if (this.round.length > 0 || isTurnOver) this.enqueue(call, queue, clock.arrivalTime)
    else if (hasDeadline && this.sheds && isBehindTooMany(call, clock.arrivalTime)) this.shed(call)
    else this.start(call, turnMs)
  }

  /** Starts or ends the connection's oldest call, out of turn. Returns whether there was one. */
  startOldest(queue: CallQueue, now = performance.now()): boolean {
    const { first } = queue
    if (first === undefined) return false
    const { call } = first
    const { overload, queuedCalls } = this
    first.leave()
    const isTooLate = queuedCalls > 1 && overload.shedsAtTurn(call, queuedCalls, now)
    if (now >= call.deadline) call.expire()
    else if (this.sheds && (isTooLate || isBehindTooMany(call, now))) this.shed(call)
    else {
      if (overload.isLate(call, queuedCalls, now)) this.lateCall = call
      this.startedCalls++
      this.start(call, turnMsOf(call))
    }
    return true
  }

  private start(call: ArrivedCall, turnMs: number): void {
    const { cost } = call.method
    this.meter.add(cost)
    this.spentMs += cost.latestMs
    // Counting a turn costs an immediate, which cheap calls need only now and then.
    if (this.spentMs > turnMs / 2) this.scheduleTurn()
    call.start()
  }

  private shed(call: ArrivedCall): void {
    this.shedCalls++
    call.shed()
  }

  private enqueue(call: ArrivedCall, queue: CallQueue, now: number): void {
    // Each call that is ahead in its own queue takes a round, in which every other queue may start one too.
    const ahead = Math.min(queue.length * this.round.length, this.queuedCalls)
    if (this.sheds && ahead > 0 && this.overload.shedsOnArrival(call, ahead, now)) {
      this.shed(call)
      return
    }
    if (!queue.isInRound) this.round.push(queue)
    queue.isInRound = true
    call.waitIn(queue.add(call, now))
    this.scheduleTurn()
    while (queue.heldBytes > maxQueueBytes) this.startOldest(queue)
  }

  private scheduleTurn(): void {
    if (this.turnIsScheduled) return
    this.turnIsScheduled = true
    setImmediate(() => this.runTurn())
  }

  private runTurn(): void {
    const { round } = this
    const startedAt = performance.now()
    this.beginTurn(startedAt)
    let turnMs = Infinity
    for (let now = startedAt; round.length > 0 && this.startedCalls < maxCallsPerTurn; now = performance.now()) {
      if (Math.max(this.spentMs, now - startedAt) >= turnMs) break
      if (this.nextInRound >= round.length) this.nextInRound = 0
      const queue = round[this.nextInRound] as CallQueue
      if (queue.first !== undefined) turnMs = Math.min(turnMs, turnMsOf(queue.first.call))
      const startedBefore = this.startedCalls
      this.startOldest(queue, now)
      if (queue.length === 0) this.leaveRound(queue)
      // A call that did not start has not used its connection's turn.
      else if (this.startedCalls > startedBefore) this.nextInRound++
    }
    // The next turn measures this one, with the microtasks and the reading that follow it.
    if (round.length > 0 || this.turnStartedAt > 0) this.scheduleTurn()
  }

  private beginTurn(now: number): void {
    const { startedCalls, turnStartedAt } = this
    if (startedCalls > 0 && turnStartedAt > 0) this.overload.recordTurn(turnStartedAt, now, startedCalls, this.lateCall)
    this.turnStartedAt = this.queuedCalls > 0 ? now : 0
    this.startedCalls = this.spentMs = 0
    this.lateCall = undefined
    this.turnIsScheduled = false
  }

  private leaveRound(queue: CallQueue): void {
    queue.isInRound = false
    this.round.splice(this.nextInRound, 1)
  }
}

/** Whether the call would miss its deadline after its start, in a queue of its method's. */
function isBehindTooMany(call: ArrivedCall, now: number): boolean {
  const { batcher, backlog } = call.method
  return (batcher ?? backlog).sheds(call, now)
}

/** What handlers may take of one turn of the event loop. New calls wait unseen for that long, so it follows deadlines. */
function turnMsOf({ timeoutMs }: ArrivedCall): number {
  return timeoutMs >= 50 * longestTurnMs ? longestTurnMs : Math.max(timeoutMs / 50, 1)
}
