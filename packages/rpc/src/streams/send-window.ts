import { type Frame, protocolError, Queue, queueMicrotask, type RpcError, shortLived } from '@rdma-rpc/core'
import { capture, type Encoder } from '../wire/encoded.js'
import { type Message, messageOverheadBytes } from '../wire/message.js'
import { capturePrefix, type Prefix } from '../wire/prefix.js'
import type { StreamHost } from './host.js'

/** Charged for each item beside its bytes, so that empty items are bounded too. */
export const itemOverheadBytes = 32

/** An item that is not in the link yet: it waits for credit, and then perhaps in the outbox. */
export class QueuedItem {
  /** Called once, when the item has left or with the reason why it never will. Not after `withdraw`. */
  listener: ((error: RpcError | undefined) => void) | undefined = undefined
  /** Set once it waits in the outbox. */
  message: Message | undefined = undefined
  /** Hands it to the outbox. Undefined from then on, and once it is withdrawn. */
  write: (() => Message | undefined) | undefined = undefined
  /** What the outbox counts for it while it waits for credit. */
  parkedBytes = 0
}

/**
 * The sending end of one stream's flow control. An item may go while any credit is left, so that one larger than the
 * window can. At most one item waits in the outbox, so a stalled stream holds up no other.
 */
export class SendWindow {
  /** Called whenever `isReady` or `isIdle` may have turned true, and when the window closes. */
  onChange: (() => void) | undefined = undefined
  /** Called once, before the first item. */
  beforeFirstItem: (() => void) | undefined = undefined
  closedBy: RpcError | undefined = undefined
  /** Whether the window closed on items that had not left. */
  hasLostItems = false
  /** The cost of what has been written since the event loop is last known to have turned. */
  burstBytes = 0
  /** How many items have left. */
  sentItems = 0
  private credit: number
  private readonly parked = new Queue<QueuedItem>()
  private inOutbox: QueuedItem | undefined = undefined
  /** Set while a value is encoded, which can run a getter that sends on this very stream. */
  private busy = false

  constructor(
    private readonly host: StreamHost,
    private readonly type: number,
    private readonly callId: number,
    private readonly size = host.terms.peerWindowBytes,
  ) {
    this.credit = size
  }

  get isReady(): boolean {
    return this.credit > 0 && this.isIdle && !this.busy && this.closedBy === undefined
  }

  get isIdle(): boolean {
    return this.inOutbox === undefined && this.parked.length === 0
  }

  get hasLostConnection(): boolean {
    return this.host.closedBy !== undefined
  }

  get maxDepth(): number {
    return this.host.outbox.maxDepth
  }

  /** Returns the item unless it has left. Throws if it cannot travel, or if too much waits already. */
  send(encoder: Encoder, value: unknown, methodId = 0, flags = 0, prefix?: Prefix): QueuedItem | undefined {
    if (this.closedBy !== undefined) throw this.closedBy
    if (this.beforeFirstItem !== undefined) this.announce()
    if (!this.isReady) return this.park(encoder, value, methodId, flags, prefix)
    if (this.host.outbox.isOverBudget) throw this.host.outbox.overLimit()
    this.busy = true
    try {
      const waiting = this.write(encoder, value, methodId, flags, prefix)
      return waiting === undefined ? undefined : this.watch(new QueuedItem(), waiting)
    } finally {
      this.busy = false
      if (this.parked.length > 0) queueMicrotask(() => this.advance())
    }
  }

  /** Takes back an item that has not left. */
  withdraw(item: QueuedItem): void {
    item.listener = undefined
    item.write = undefined
    item.message?.drop()
    if (item === this.inOutbox) this.onSettled(item, false, undefined)
    else if (item.parkedBytes > 0) {
      // Its place in the queue still counts, until the items before it have gone.
      this.charge(item, messageOverheadBytes)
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
    for (const item of unsent) this.charge(item, 0)
    if (this.inOutbox !== undefined) unsent.unshift(this.inOutbox)
    this.inOutbox = undefined
    this.hasLostItems = unsent.length > 0
    for (const item of unsent) {
      item.message?.drop()
      item.listener?.(error)
    }
    this.onChange?.()
  }

  private announce(): void {
    const { beforeFirstItem } = this
    this.beforeFirstItem = undefined
    beforeFirstItem?.()
  }

  private write(
    encoder: Encoder,
    value: unknown,
    methodId: number,
    flags: number,
    prefix?: Prefix,
  ): Message | undefined {
    const { outbox } = this.host
    const waiting = outbox.send(this.type, flags, methodId, this.callId, encoder, value, prefix)
    const cost = outbox.lastBytes + itemOverheadBytes
    this.credit -= cost
    this.burstBytes += cost
    if (waiting === undefined) this.sentItems++
    outbox.flushFirst()
    return waiting
  }

  private park(encoder: Encoder, value: unknown, methodId: number, flags: number, prefix?: Prefix): QueuedItem {
    const { outbox } = this.host
    const body = capture(encoder, value, outbox.maxDepth)
    outbox.check(body)
    if (this.closedBy !== undefined) throw this.closedBy
    if (outbox.isOverLimit) throw outbox.overLimit()
    const item = new QueuedItem()
    item.write = shortLived(() => {
      const waiting = this.write(encoder, body, methodId, flags, prefix)
      body.release()
      return waiting
    })
    const prefixBytes = prefix === undefined ? 0 : capturePrefix(prefix).byteLength
    this.charge(item, body.byteLength + prefixBytes + messageOverheadBytes)
    this.parked.push(item)
    return item
  }

  private charge(item: QueuedItem, parkedBytes: number): void {
    this.host.outbox.addParked(parkedBytes - item.parkedBytes)
    item.parkedBytes = parkedBytes
  }

  private watch(item: QueuedItem, message: Message): QueuedItem {
    this.inOutbox = item
    item.message = message
    message.onSettled = shortLived((error) => this.onSettled(item, error === undefined, error))
    return item
  }

  private onSettled(item: QueuedItem, hasLeft: boolean, error: RpcError | undefined): void {
    this.inOutbox = undefined
    // The peer never sees a message that was given up, so it will return no credit for it.
    if (!hasLeft) this.credit += (item.message as Message).creditBytes + itemOverheadBytes
    else this.sentItems++
    item.listener?.(error)
    this.advance()
  }

  private advance(): void {
    if (this.host.closedBy !== undefined || this.busy) return
    for (let item = this.parked.peek(); item !== undefined; item = this.parked.peek()) {
      const { write } = item
      if (write !== undefined && (this.credit <= 0 || this.inOutbox !== undefined)) break
      this.parked.shift()
      this.charge(item, 0)
      item.write = undefined
      const waiting = write?.()
      if (waiting === undefined) item.listener?.(undefined)
      else this.watch(item, waiting)
    }
    if (!this.isIdle) return
    this.host.noteProgress()
    this.onChange?.()
  }
}
