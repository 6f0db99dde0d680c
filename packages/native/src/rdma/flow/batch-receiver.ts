import { type LinkReceiver, type LinkStats, Queue, TurnBudget } from '@rdma-rpc/core'
import type { Allowance } from '../queues/allowance.js'
import type { MessageBuffer } from '../queues/buffer-pool.js'
import type { ReceiveQueue } from '../queues/receive-queue.js'
import { batchHeaderBytes, Kind } from './batch-format.js'

type Recipient = Pick<LinkReceiver, 'onBatch'>

/** The batches that have arrived, and the credits given for more. Together they stay within its allowance. */
export class BatchReceiver {
  /** Given to the peer, and not seen spent. */
  peerCredits = 0
  /** Batches with a body, since the last sweep. */
  recentBatches = 0
  /** None before the greetings and after the goodbye, when no credit is given either. */
  private spares = 0
  /** Buffers that wait to be delivered, or are being delivered. */
  private held = 0
  /** Since the last SEND, which replaced the spares that earlier ones took. */
  private creditBatches = 0
  private readonly arrived = new Queue<MessageBuffer>()
  private readonly budget = new TurnBudget()
  /** Data batches to come before the peer must have seen the last credit batch, and so have replaced its buffer. */
  private untilCreditBatchSeen = 0

  constructor(
    private readonly queue: ReceiveQueue,
    private readonly allowance: Allowance,
    private readonly stats: LinkStats,
  ) {}

  get buffersInUse(): number {
    return this.peerCredits + this.held
  }

  /** Raises what the peer may send to these numbers, as the greetings tell it. */
  promise(credits: number, spares: number): void {
    this.queue.promised += credits - this.peerCredits + spares - this.spares
    this.peerCredits = credits
    this.spares = spares
  }

  /** Returns false for a batch for which no receive was promised, whose buffer the caller keeps. */
  accept(buffer: MessageBuffer, kind: number, length: number): boolean {
    if (kind === Kind.data || kind === Kind.notice) {
      if (this.peerCredits === 0) return false
      this.peerCredits--
      if (this.untilCreditBatchSeen > 0) this.untilCreditBatchSeen--
      this.queue.promised--
    } else if (kind === Kind.goodbye) {
      this.promise(0, 0)
    } else if (++this.creditBatches >= this.spares && this.spares > 0) {
      return false
    }
    // The promise of a credit batch's spare stands, so the next SEND posts a buffer for it.
    if (length === batchHeaderBytes || kind === Kind.credit || kind === Kind.notice) {
      this.queue.pool.give(buffer)
      return true
    }
    buffer.length = length
    this.held++
    this.recentBatches++
    this.arrived.push(buffer)
    return true
  }

  /** Delivers one batch, and as many more as fit in a turn of the event loop. Returns whether any are left. */
  deliverTurn(to: Recipient): boolean {
    const { arrived, budget } = this
    if (arrived.length <= 1) {
      this.deliverAll(to)
      return false
    }
    budget.renew()
    budget.startClock()
    for (let next = arrived.peek(), isFirst = true; next !== undefined; next = arrived.peek(), isFirst = false) {
      budget.chargeFrames(next.memory, next.offset + batchHeaderBytes, next.offset + next.length)
      if (budget.isSpent && !isFirst) return true
      this.deliverNext(to)
      budget.chargeTime()
    }
    return false
  }

  deliverAll(to: Recipient): void {
    while (this.arrived.length > 0) this.deliverNext(to)
  }

  /** Whether so much credit is owed that it should not wait for a batch to carry it. */
  get isCreditBatchDue(): boolean {
    const { size } = this.allowance
    const owed = size - this.peerCredits - this.held
    return 2 * owed >= size && (owed >= 2 || size === 1) && this.untilCreditBatchSeen === 0 && this.spares > 0
  }

  /** The credits for a batch of that kind to return. They wait until a quarter of the allowance can be posted at once. */
  takeCredits(kind: number): number {
    this.creditBatches = 0
    const { size } = this.allowance
    const owed = size - this.peerCredits - this.held
    if (4 * owed < size || kind === Kind.goodbye || this.spares === 0) return 0
    if (kind === Kind.credit) this.untilCreditBatchSeen = this.peerCredits + 1
    this.peerCredits += owed
    this.queue.promised += owed
    return owed
  }

  private deliverNext(to: Recipient): void {
    const buffer = this.arrived.shift() as MessageBuffer
    const { memory, offset, length } = buffer
    this.stats.bytesReceived += length - batchHeaderBytes
    to.onBatch(memory, offset + batchHeaderBytes, offset + length)
    // Only now: a reply from inside onBatch must not post the buffer that is being read.
    this.held--
    this.queue.pool.give(buffer)
  }
}
