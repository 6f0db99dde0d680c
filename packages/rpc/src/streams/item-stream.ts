import { type Frame, protocolError, Queue, type RpcError } from '@rdma-rpc/core'
import { decode, type Subject, undecodable, validate } from '../calls/validation.js'
import type { PayloadSpec } from '../contract/method-spec.js'
import type { Session } from '../session/session.js'
import { PullStream } from './pull-stream.js'
import { ReceiveWindow } from './receive-window.js'

/** The call that a stream belongs to. */
export interface StreamOwner {
  /** Ends the call in both directions. */
  abort(error: RpcError): void
  /** The consumer left its loop. */
  onLeft(): void
}

/** The items that a peer sends on one call. */
export class ItemStream extends PullStream<unknown> {
  readonly #payload: PayloadSpec
  private readonly items = new Queue<unknown>()
  private readonly costs = new Queue<number>()
  private bufferedBytes = 0
  /** Of the connection's budget: the window, or what is buffered where a large item has passed it. */
  private chargedBytes = 0
  private sawEnd = false
  private wire: { readonly session: Session; readonly window: ReceiveWindow } | undefined

  constructor(
    protected readonly owner: StreamOwner,
    payload: PayloadSpec,
    private readonly subject: Subject,
  ) {
    super()
    this.#payload = payload
    const { schema } = payload
    if (schema !== undefined) this.check = (item) => validate(schema, item, subject)
  }

  /** Throws if the connection has no room for another window. */
  attach(session: Session, callId: number, windowBytes?: number): void {
    const window = new ReceiveWindow(session, callId, windowBytes)
    if (!session.budget.take(window.size)) throw session.budget.exhausted()
    this.chargedBytes = window.size
    this.wire = { session, window }
  }

  /** What is buffered is the user's from here on. */
  detach(): void {
    this.wire?.window.close()
    this.wire?.session.budget.give(this.chargedBytes)
    this.chargedBytes = 0
    this.wire = undefined
  }

  onItem(frame: Frame): void {
    if (this.wire === undefined) return
    if (this.sawEnd) throw protocolError('it sent an item after the end of its stream')
    const { session, window } = this.wire
    const cost = window.arrive(frame.length)
    if (this.ending !== undefined) return
    if (this.bufferedBytes + cost > this.chargedBytes && !this.chargeExcess(session, window, cost)) return
    try {
      this.items.push(decode(this.#payload, frame, session.source))
    } catch (cause) {
      this.finish({ error: undecodable(this.subject, cause), isBadItem: true })
      return
    }
    this.costs.push(cost)
    this.bufferedBytes += cost
    this.notify()
  }

  complete(): void {
    this.sawEnd = true
    this.finish('complete')
  }

  /** `atOnce` drops what has arrived, as when the consumer's own signal fired. */
  fail(error: unknown, atOnce = false): void {
    if (atOnce) this.cut(error)
    else this.finish({ error })
  }

  protected get buffered(): number {
    return this.items.length
  }

  protected take(): unknown {
    const cost = this.costs.shift() as number
    this.bufferedBytes -= cost
    if (this.wire !== undefined) {
      const { session, window } = this.wire
      window.consume(cost)
      const excess = this.chargedBytes - Math.max(this.bufferedBytes, window.size)
      if (excess > 0) {
        session.budget.give(excess)
        this.chargedBytes -= excess
      }
    }
    return this.items.shift()
  }

  protected discard(): void {
    this.items.takeAll()
    this.costs.takeAll()
    this.bufferedBytes = 0
  }

  protected onAbandoned(error: RpcError | undefined): void {
    if (error === undefined) this.owner.onLeft()
    else this.owner.abort(error)
  }

  /** The last item of a window may pass it. One that is awaited or small is let through, whatever other streams hold. */
  private chargeExcess(session: Session, window: ReceiveWindow, cost: number): boolean {
    const excess = this.bufferedBytes + cost - this.chargedBytes
    if (session.budget.take(excess)) this.chargedBytes += excess
    else if (!this.isAwaited && cost > window.size) {
      this.owner.abort(session.budget.exhausted())
      return false
    }
    return true
  }
}
