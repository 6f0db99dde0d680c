import { performance, setImmediate } from '@rdma-rpc/core'
import type { ArrivedCall, CallQueue } from './call-queue.js'
import { CostMeter } from './cost-meter.js'

/** However cheap they seem, as what they set off may come later. */
const maxCallsPerTurn = 256
const longestTurnMs = 25
/** Past this a connection's oldest call starts at once, so that the link holds its sender back. */
const maxQueueBytes = 32 * 1024 * 1024
/** How many connections' queues a prediction looks at. */
const sampledQueues = 32

/**
 * Decides when each call of an endpoint starts. Normally that is while its frame is read. Once handlers have used up
 * their part of a turn, calls wait here and not unseen in the links: so their clocks run from their true arrival,
 * connections take turns, and a call that would miss its deadline is refused while that still saves the work.
 */
export class Dispatcher {
  shedCalls = 0
  private readonly meter = new CostMeter()
  /** The queues that take turns. One that cancellations have emptied leaves at its next. */
  private readonly round: CallQueue[] = []
  private nextInRound = 0
  private spentMs = 0
  private turnIsScheduled = false

  constructor(
    private readonly sheds: boolean,
    private readonly connections: { readonly size: number },
  ) {}

  get queuedCalls(): number {
    return this.round.reduce((sum, queue) => sum + queue.length, 0)
  }

  /** How long the oldest call that waits has done so. */
  get queueDelayMs(): number {
    const now = performance.now()
    return this.round.reduce((longest, { first }) => Math.max(longest, now - (first?.since ?? now)), 0)
  }

  /** `clock` tells when the call arrived, and is asked only if that matters. */
  dispatch(call: ArrivedCall, queue: CallQueue, clock: { readonly arrivalTime: number }): void {
    const hasDeadline = call.deadline !== Infinity
    const turnMs = hasDeadline ? turnMsOf(call) : longestTurnMs
    // Waiting splits a batch's replies, and without a deadline or another connection it helps nobody.
    const isTurnOver = (hasDeadline || this.connections.size > 1) && this.spentMs >= turnMs
    if (this.round.length > 0 || isTurnOver) this.enqueue(call, queue, clock.arrivalTime)
    else if (hasDeadline && this.waitsTooLongInHandler(call, clock.arrivalTime)) this.shed(call)
    else this.start(call, turnMs)
  }

  /** Starts or sheds the connection's oldest call, out of turn. Returns whether there was one. */
  startOldest(queue: CallQueue, now = performance.now()): boolean {
    const { first } = queue
    if (first === undefined) return false
    const { call } = first
    first.leave()
    // With nothing else to do, a call is worth trying. That also corrects an estimate that would shed every call.
    const isAlone = queue.length === 0 && this.round.length === 1 && now < call.deadline
    const isTooLate = !isAlone && this.misses(call, now + call.method.cost.typicalMs, marginOf(call) / 2)
    if (isTooLate || this.waitsTooLongInHandler(call, now)) this.shed(call)
    else this.start(call, turnMsOf(call))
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
    const mayMiss = queue.length > 0 && call.deadline !== Infinity
    if (mayMiss && this.misses(call, now + this.predictWaitMs(queue) + call.method.cost.typicalMs, marginOf(call))) {
      this.shed(call)
      return
    }
    if (!queue.isInRound) this.round.push(queue)
    queue.isInRound = true
    call.waitIn(queue.add(call, now))
    this.scheduleTurn()
    while (queue.heldBytes > maxQueueBytes) this.startOldest(queue)
  }

  /** In each round before a new call's own, every queue that is still there starts one call. */
  private predictWaitMs(own: CallQueue): number {
    const { round } = this
    const sampled = Math.min(round.length, sampledQueues)
    let othersMs = 0
    for (let index = 0; index < sampled; index++) {
      const queue = round[(this.nextInRound + index) % round.length] as CallQueue
      if (queue !== own && queue.length > 0) othersMs += queue.workMs * Math.min(1, own.length / queue.length)
    }
    return own.workMs + (othersMs * round.length) / sampled
  }

  /** Calls must have been seen to take a good part of this one's time: a prediction from microseconds is noise. */
  private waitsTooLongInHandler(call: ArrivedCall, now: number): boolean {
    const { latency } = call.method
    if (latency.recentMs < call.timeoutMs / 5) return false
    const predictedMs = latency.predictMs(now)
    return predictedMs > 0 && this.misses(call, now + predictedMs, marginOf(call))
  }

  private misses(call: ArrivedCall, doneAt: number, marginMs: number): boolean {
    return this.sheds && doneAt + marginMs > call.deadline
  }

  private scheduleTurn(): void {
    if (this.turnIsScheduled) return
    this.turnIsScheduled = true
    setImmediate(() => this.runTurn())
  }

  private runTurn(): void {
    const { round } = this
    const startedAt = performance.now()
    this.turnIsScheduled = false
    this.spentMs = 0
    let turnMs = Infinity
    for (let now = startedAt, count = 0; round.length > 0 && count < maxCallsPerTurn; count++) {
      if (Math.max(this.spentMs, now - startedAt) >= turnMs) break
      if (this.nextInRound >= round.length) this.nextInRound = 0
      const queue = round[this.nextInRound] as CallQueue
      if (queue.first !== undefined) turnMs = Math.min(turnMs, turnMsOf(queue.first.call))
      const shedBefore = this.shedCalls
      this.startOldest(queue, now)
      if (queue.length === 0) this.leaveRound(queue)
      // A call that was shed has not used its connection's turn.
      else if (this.shedCalls === shedBefore) this.nextInRound++
      now = performance.now()
    }
    if (round.length > 0) this.scheduleTurn()
  }

  private leaveRound(queue: CallQueue): void {
    queue.isInRound = false
    this.round.splice(this.nextInRound, 1)
  }
}

/** What handlers may take of one turn of the event loop. That long, new calls wait unseen, so it follows deadlines. */
function turnMsOf({ timeoutMs }: ArrivedCall): number {
  return timeoutMs >= 50 * longestTurnMs ? longestTurnMs : Math.max(timeoutMs / 50, 1)
}

/** For what the server cannot see: the call's way here, the reply's way back, and the error of the prediction. */
function marginOf({ timeoutMs }: ArrivedCall): number {
  return Math.min(timeoutMs / 4, 100)
}
