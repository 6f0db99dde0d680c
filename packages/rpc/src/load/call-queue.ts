import type { MethodCost } from './cost-meter.js'
import type { HandlerBacklog } from './handler-backlog.js'
import type { TimedCall } from './overload.js'

/** A call that has arrived, and has not started. */
export interface ArrivedCall extends TimedCall {
  /** 0 for a one-way message. */
  readonly id: number
  readonly method: {
    readonly cost: MethodCost
    readonly backlog: HandlerBacklog
    /** A batched method's queue is visible, and takes the place of its backlog. */
    readonly batcher: Pick<HandlerBacklog, 'sheds'> | undefined
  }
  readonly heldBytes: number
  /** The call will not start while its frame is being read. It leaves the queue if it ends meanwhile. */
  waitIn(place: QueuePlace): void
  start(): void
  /** Refuses the call, as one that no handler saw. */
  shed(): void
  /** Fails the call because its deadline has passed. */
  expire(): void
}

interface Held {
  readonly heldBytes: number
}

export class QueuePlace<Call extends Held = ArrivedCall> {
  previous: QueuePlace<Call> | undefined = undefined
  next: QueuePlace<Call> | undefined = undefined

  constructor(
    private queue: CallQueue<Call> | undefined,
    readonly call: Call,
    readonly since: number,
  ) {}

  /** Safe to repeat. */
  leave(): void {
    this.queue?.remove(this)
    this.queue = undefined
  }
}

/** Calls that wait for their turn, in the order of their arrival. Any of them can leave in constant time. */
export class CallQueue<Call extends Held = ArrivedCall> {
  first: QueuePlace<Call> | undefined = undefined
  length = 0
  heldBytes = 0
  /** Whether its dispatcher has it in the round. */
  isInRound = false
  private last: QueuePlace<Call> | undefined = undefined

  /** `total` counts the calls of all the queues that have one owner. */
  constructor(private readonly total: { queuedCalls: number }) {}

  add(call: Call, now: number): QueuePlace<Call> {
    const place = new QueuePlace(this, call, now)
    place.previous = this.last
    if (this.last === undefined) this.first = place
    else this.last.next = place
    this.last = place
    this.length++
    this.total.queuedCalls++
    this.heldBytes += call.heldBytes
    return place
  }

  remove(place: QueuePlace<Call>): void {
    const { previous, next } = place
    if (previous === undefined) this.first = next
    else previous.next = next
    if (next === undefined) this.last = previous
    else next.previous = previous
    place.previous = place.next = undefined
    this.length--
    this.total.queuedCalls--
    this.heldBytes -= place.call.heldBytes
  }
}
