import { type Frame, protocolError, Queue, type RpcError } from '@rdma-rpc/core'
import type { Encoding } from '../encoding/index.js'
import type { Session } from '../session/session.js'
import type { Encoded } from '../wire/encoded.js'
import { Message } from '../wire/message.js'

/** Charged for each item beside its bytes, so that empty items are bounded too. */
export const itemOverheadBytes = 32

/** An item that is not in the link yet. */
export class Pending {
  /** Called once, when the item has left or with the reason why it never will. Not after `withdraw`. */
  listener: ((error: RpcError | undefined) => void) | undefined
  /** Its share of the outbox's `parkedBytes`. */
  parkedBytes = 0

  constructor(
    readonly message: Message,
    /** Undefined once it is withdrawn, or if it went straight to the outbox. */
    public body: Encoded | undefined,
  ) {}
}

/**
 * The sending end of one stream's flow control. An item may go while any credit is left, so that one larger than the
 * window can. At most one item waits in the outbox, so a stalled stream holds up no other.
 */
export class SendWindow {
  /** Called whenever `isReady` or `isIdle` may have turned true, and when the window closes. */
  onChange: (() => void) | undefined
  /** Called once, before the first item. */
  beforeFirstItem: (() => void) | undefined
  closedBy: RpcError | undefined
  /** Whether the window closed on items that had not left. */
  hasLostItems = false
  /** The cost of what has been written since the event loop is last known to have turned. */
  burstBytes = 0
  private credit: number
  private readonly parked = new Queue<Pending>()
  private inOutbox: Pending | undefined
  /** Set while a value is encoded, which can run a getter that sends on this very stream. */
  private busy = false

  constructor(
    private readonly session: Session,
    private readonly type: number,
    private readonly callId: number,
    private readonly size = session.peerWindowBytes,
  ) {
    this.credit = size
  }

  get isReady(): boolean {
    return this.credit > 0 && this.isIdle && !this.busy && this.closedBy === undefined
  }

  get isIdle(): boolean {
    return this.inOutbox === undefined && this.parked.length === 0
  }

  get maxDepth(): number {
    return this.session.outbox.maxDepth
  }

  /** Only while `isReady`. Throws if the value cannot travel. */
  write(encoding: Encoding, value: unknown, methodId = 0): Pending | undefined {
    const { outbox } = this.session
    if (this.beforeFirstItem !== undefined) this.announce()
    this.busy = true
    try {
      const waiting = outbox.send(this.type, methodId, this.callId, encoding, value)
      const cost = outbox.lastBytes + itemOverheadBytes
      this.credit -= cost
      this.burstBytes += cost
      outbox.flushFirst()
      return waiting === undefined ? undefined : this.watch(new Pending(waiting, undefined))
    } finally {
      this.busy = false
      if (this.parked.length > 0) queueMicrotask(() => this.advance())
    }
  }

  /** Sends a captured item after those before it. Throws if it cannot travel, or if too much waits already. */
  post(body: Encoded, methodId = 0, flags = 0): Pending | undefined {
    const { outbox } = this.session
    if (this.closedBy !== undefined) throw this.closedBy
    if (this.beforeFirstItem !== undefined) this.announce()
    const pending = new Pending(new Message(this.type, flags, methodId, this.callId, body), body)
    if (this.isReady) return this.release(pending) ? undefined : pending
    if (outbox.isOverLimit) throw outbox.overLimit()
    this.charge(pending, pending.message.heldBytes)
    this.parked.push(pending)
    return pending
  }

  check(body: Encoded): void {
    this.session.outbox.check(body)
  }

  /** Takes back an item that has not left. */
  withdraw(pending: Pending): void {
    pending.listener = undefined
    pending.body = undefined
    pending.message.drop()
    if (pending === this.inOutbox) this.onSettled(pending, false, undefined)
    else if (pending.parkedBytes > 0) {
      // Its place in the queue still counts, until the items before it have gone.
      this.charge(pending, pending.message.heldBytes - pending.message.byteLength)
      this.advance()
    }
  }

  onCredit(frame: Frame): void {
    if (frame.length < 4) throw protocolError('a credit frame is too short')
    this.burstBytes = 0
    this.credit += frame.memory.view.getUint32(frame.start, true)
    if (this.credit > this.size) throw protocolError('it returned more credit than was used')
    this.advance()
  }

  close(error: RpcError): void {
    if (this.closedBy !== undefined) return
    this.closedBy = error
    const unsent = this.parked.takeAll()
    for (const pending of unsent) this.charge(pending, 0)
    if (this.inOutbox !== undefined) unsent.unshift(this.inOutbox)
    this.inOutbox = undefined
    this.hasLostItems = unsent.length > 0
    for (const pending of unsent) {
      pending.message.drop()
      pending.listener?.(error)
    }
    this.onChange?.()
  }

  private announce(): void {
    const { beforeFirstItem } = this
    this.beforeFirstItem = undefined
    beforeFirstItem?.()
  }

  private charge(pending: Pending, parkedBytes: number): void {
    this.session.outbox.parkedBytes += parkedBytes - pending.parkedBytes
    pending.parkedBytes = parkedBytes
  }

  /** Hands an item to the outbox, and tells whether it has left. */
  private release(pending: Pending): boolean {
    const { message, body } = pending
    if (body === undefined) return false
    this.credit -= message.byteLength + itemOverheadBytes
    if (this.session.outbox.postMessage(message, body) === undefined) return true
    this.watch(pending)
    return false
  }

  private watch(pending: Pending): Pending {
    this.inOutbox = pending
    pending.message.onSettled = (error) => this.onSettled(pending, error === undefined, error)
    return pending
  }

  private onSettled(pending: Pending, hasLeft: boolean, error: RpcError | undefined): void {
    this.inOutbox = undefined
    // The peer never sees a message that was given up, so it will return no credit for it.
    if (!hasLeft) this.credit += pending.message.byteLength + itemOverheadBytes
    pending.listener?.(error)
    this.advance()
  }

  private advance(): void {
    if (this.session.isClosed || this.busy) return
    for (let pending = this.parked.peek(); pending !== undefined; pending = this.parked.peek()) {
      const isWithdrawn = pending.body === undefined
      if (!isWithdrawn && (this.credit <= 0 || this.inOutbox !== undefined)) break
      this.parked.shift()
      this.charge(pending, 0)
      if (this.release(pending)) pending.listener?.(undefined)
    }
    if (!this.isIdle) return
    this.session.noteProgress()
    this.onChange?.()
  }
}
