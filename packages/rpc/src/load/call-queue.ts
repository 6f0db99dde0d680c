import type { MethodCost } from './cost-meter.js'
import type { LatencyModel } from './latency-model.js'

/** A call that has arrived, and has not started. */
export interface ArrivedCall {
  readonly method: { readonly cost: MethodCost; readonly latency: LatencyModel }
  /** On the clock of `performance.now()`, or Infinity. */
  readonly deadline: number
  readonly timeoutMs: number
  readonly heldBytes: number
  /** It will not start while its frame is being read. It leaves the queue if it ends meanwhile. */
  waitIn(place: QueuePlace): void
  start(): void
  /** Refuses it, as one that no handler saw. */
  shed(): void
}

export class QueuePlace {
  previous: QueuePlace | undefined = undefined
  next: QueuePlace | undefined = undefined

  constructor(
    private queue: CallQueue | undefined,
    readonly call: ArrivedCall,
    readonly since: number,
    readonly costMs: number,
  ) {}

  /** Safe to repeat. */
  leave(): void {
    this.queue?.remove(this)
    this.queue = undefined
  }
}

/** One connection's calls that wait for their turn, in the order of their arrival. */
export class CallQueue {
  first: QueuePlace | undefined = undefined
  length = 0
  /** What running them all is expected to take. */
  workMs = 0
  heldBytes = 0
  /** Whether its dispatcher has it in the round. */
  isInRound = false
  private last: QueuePlace | undefined = undefined

  add(call: ArrivedCall, now: number): QueuePlace {
    const place = new QueuePlace(this, call, now, call.method.cost.typicalMs)
    place.previous = this.last
    if (this.last === undefined) this.first = place
    else this.last.next = place
    this.last = place
    this.length++
    this.workMs += place.costMs
    this.heldBytes += call.heldBytes
    return place
  }

  remove(place: QueuePlace): void {
    const { previous, next } = place
    if (previous === undefined) this.first = next
    else previous.next = next
    if (next === undefined) this.last = previous
    else next.previous = previous
    place.previous = place.next = undefined
    this.workMs = --this.length === 0 ? 0 : this.workMs - place.costMs
    this.heldBytes -= place.call.heldBytes
  }
}
