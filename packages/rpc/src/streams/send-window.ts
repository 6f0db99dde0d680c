import { protocolError, Queue, queueMicrotask, type RpcError, type Span, shortLived } from '@rdma-rpc/core'
import type { Write } from '../encoding/index.js'
import { capture } from '../messages/encoded.js'
import { messageOverheadBytes, type PendingMessage, type SentOptions } from '../messages/sender.js'
import type { StreamHost } from './host.js'

/** Charged for each item beside its bytes, so that empty items are bounded too. */
export const itemOverheadBytes = 32

/** An item that is not in the link yet: it waits for credit, and then perhaps in the sender. */
export class QueuedItem {
  /** Called once, when the item has left or with the reason why it never will. Not after `withdraw`. */
  listener: ((error: RpcError | undefined) => void) | undefined = undefined
  /** Set once it waits in the sender. */
  message: PendingMessage | undefined = undefined
  /** Hands it to the sender. Undefined from then on, and once it is withdrawn. */
  handOver: (() => PendingMessage | undefined) | undefined = undefined
  /** What the sender counts for it while it waits for credit. */
  parkedBytes = 0

  constructor(readonly spans: readonly Span[] | undefined) {}
}

/**
 * The sending end of one stream's flow control. An item may go while any credit is left, so that one larger than the
 * window can. At most one item waits in the sender, so a stalled stream holds up no other.
 */
export class SendWindow {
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
  private inSender: QueuedItem | undefined = undefined
  /** Set while a value is encoded, which can run a getter that sends on this very stream. */
  private busy = false
  private readonly waiters: (() => void)[] = []

  constructor(
    readonly host: StreamHost,
    private readonly callId: number,
    private readonly size = host.peerWindowBytes,
  ) {
    this.credit = size
  }

  get isReady(): boolean {
    return this.credit > 0 && this.isIdle && !this.busy && this.closedBy === undefined
  }

  get isIdle(): boolean {
    return this.inSender === undefined && this.parked.length === 0
  }

  /** Calls the listener once, when `isReady` or `isIdle` may have turned true, or the window has closed. */
  onChange(listener: () => void): void {
    this.waiters.push(listener)
  }

  changed(): Promise<void> {
    return new Promise((resolve) => this.onChange(resolve))
  }

  /** Resolves when all items have left, or never will. */
  async flushed(): Promise<void> {
    while (!this.isIdle && this.closedBy === undefined) await this.changed()
  }

  /** Returns the item unless it has left. Throws if it cannot travel, or if too much waits already. */
  send(write: Write, value: unknown, methodId = 0, options?: SentOptions): QueuedItem | undefined {
    if (this.closedBy !== undefined) throw this.closedBy
    if (this.beforeFirstItem !== undefined) this.announce()
    if (!this.isReady) return this.park(write, value, methodId, options)
    if (this.host.sender.isOverBudget) throw this.host.sender.overLimit()
    this.busy = true
    try {
      const waiting = this.handOver(write, value, methodId, options)
      return waiting === undefined ? undefined : this.watch(new QueuedItem(waiting.spans), waiting)
    } finally {
      this.busy = false
      if (this.parked.length > 0) queueMicrotask(() => this.advance())
    }
  }

  /** Takes back an item that has not left. */
  withdraw(item: QueuedItem): void {
    item.listener = undefined
    item.handOver = undefined
    item.message?.drop()
    if (item === this.inSender) this.onSettled(item, false, undefined)
    else if (item.parkedBytes > 0) {
      // Its place in the queue still counts, until the items before it have gone.
      this.charge(item, messageOverheadBytes)
      this.advance()
    }
  }

  onCredit(bytes: number): void {
    this.burstBytes = 0
    this.credit += bytes
    if (this.credit > this.size) throw protocolError('it returned more credit than was used')
    this.advance()
  }

  close(error: RpcError): void {
    if (this.closedBy !== undefined) return
    this.closedBy = error
    const unsent = this.parked.takeAll()
    for (const item of unsent) this.charge(item, 0)
    if (this.inSender !== undefined) unsent.unshift(this.inSender)
    this.inSender = undefined
    this.hasLostItems = unsent.length > 0
    for (const item of unsent) {
      item.message?.drop()
      item.listener?.(error)
    }
    this.notify()
  }

  private notify(): void {
    if (this.waiters.length > 0) for (const waiter of this.waiters.splice(0)) waiter()
  }

  private announce(): void {
    const { beforeFirstItem } = this
    this.beforeFirstItem = undefined
    beforeFirstItem?.()
  }

  private handOver(write: Write, value: unknown, methodId: number, options?: SentOptions): PendingMessage | undefined {
    const { sender } = this.host
    const waiting = sender.sendItem(this.callId, write, value, methodId, options)
    const cost = sender.lastBytes + itemOverheadBytes
    this.credit -= cost
    this.burstBytes += cost
    if (waiting === undefined) this.sentItems++
    return waiting
  }

  private park(write: Write, value: unknown, methodId: number, options?: SentOptions): QueuedItem {
    const { sender } = this.host
    const body = capture(write, value, sender.maxDepth)
    const bytes = sender.check(body, options)
    if (this.closedBy !== undefined) throw this.closedBy
    if (sender.isOverLimit) throw sender.overLimit()
    const item = new QueuedItem(body.spans)
    item.handOver = shortLived(() => {
      const waiting = this.handOver(write, body, methodId, options)
      body.release()
      return waiting
    })
    this.charge(item, bytes + messageOverheadBytes)
    this.parked.push(item)
    return item
  }

  private charge(item: QueuedItem, parkedBytes: number): void {
    this.host.sender.addParked(parkedBytes - item.parkedBytes)
    item.parkedBytes = parkedBytes
  }

  private watch(item: QueuedItem, message: PendingMessage): QueuedItem {
    this.inSender = item
    item.message = message
    message.onSettled = shortLived((error) => this.onSettled(item, error === undefined, error))
    return item
  }

  private onSettled(item: QueuedItem, hasLeft: boolean, error: RpcError | undefined): void {
    this.inSender = undefined
    // The peer never sees a message that was given up, so it will return no credit for it.
    if (!hasLeft) this.credit += (item.message as PendingMessage).creditBytes + itemOverheadBytes
    else this.sentItems++
    item.listener?.(error)
    this.advance()
  }

  private advance(): void {
    if (this.host.closedBy !== undefined || this.busy) return
    for (let item = this.parked.peek(); item !== undefined; item = this.parked.peek()) {
      const { handOver } = item
      if (handOver !== undefined && (this.credit <= 0 || this.inSender !== undefined)) break
      this.parked.shift()
      this.charge(item, 0)
      item.handOver = undefined
      const waiting = handOver?.()
      if (waiting === undefined) item.listener?.(undefined)
      else this.watch(item, waiting)
    }
    if (!this.isIdle) return
    this.host.noteProgress()
    this.notify()
  }
}
