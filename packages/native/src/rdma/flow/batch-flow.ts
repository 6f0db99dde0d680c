import { type LinkStats, Queue } from '@rdma-rpc/core'
import { type OptionalPins, sweepLater } from '../optional-pins.js'
import type { Allowance } from '../queues/allowance.js'
import type { MessageBuffer } from '../queues/buffer-pool.js'
import type { ReceiveQueue } from '../queues/receive-queue.js'
import type { Greeting } from '../setup/private-data.js'
import {
  batchHeaderBytes,
  Flag,
  Kind,
  type Notice,
  noticeBatchBytes,
  readNotice,
  spareReceives,
} from './batch-format.js'
import { BatchReceiver } from './batch-receiver.js'
import { BatchSender, type SenderOwner, type SendQueue } from './batch-sender.js'

export interface FlowQueues {
  readonly bufferBytes: number
  readonly sends: SendQueue
  readonly receives: ReceiveQueue
  readonly receiveAllowance: Allowance
}

export interface FlowOwner {
  /** Extra buffers have been pinned, so that something may be due. Never from within a method of the flow. */
  onRoom(): void
  onSendFailure(thrown: unknown): void
}

/** Far more than a peer that keeps the protocol leaves unanswered. */
const mostDueNotices = 1024

/**
 * The link's protocol: batches in both directions, and their credits. A data batch needs a credit, which stands for a
 * posted receive. An end whose peer was starved of credit borrows buffers, and recalls them once the peer is idle.
 */
export class BatchFlow implements SenderOwner, OptionalPins {
  readonly sender: BatchSender
  readonly receiver: BatchReceiver
  /** Whether any batch has arrived. */
  hasHeardPeer = false
  hasPeerLeft = false
  /** How the peer broke the protocol. Batches before that can still be delivered. */
  violation: string | undefined = undefined

  /** Whether the greetings allow notices. */
  takesNotices = false

  private readonly arrivedNotices = new Queue<Notice>()
  private readonly dueNotices = new Queue<Notice>()
  private state: 'new' | 'open' | 'leaving' | 'left' | 'stopped' = 'new'
  /** The most credits that the peer can give. */
  private peerDepth = 0
  /** Empty data batches to send: a recall, or the answer to one. */
  private emptyBatchesDue = 0
  private sendsAtLastSweep = 0
  private mayHaveLostReceive = false
  private readonly onGrown = (): void => this.owner.onRoom()

  constructor(
    private readonly queues: FlowQueues,
    private readonly stats: LinkStats,
    private readonly owner: FlowOwner,
  ) {
    this.receiver = new BatchReceiver(queues.receives, queues.receiveAllowance, stats)
    this.sender = new BatchSender(queues.sends, this.receiver, stats, this)
  }

  open(peer: Greeting): void {
    const { sender, queues } = this
    this.receiver.promise(queues.receiveAllowance.size, spareReceives)
    sender.maxFrameBytes = Math.min(queues.bufferBytes, peer.bufferBytes)
    sender.credits = peer.firstCredits
    this.peerDepth = peer.queueDepth
    this.state = 'open'
    this.mayHaveLostReceive = true
  }

  /** An empty data batch. On iWARP the accepting end may not send until it has received. */
  sayHello(): void {
    this.sender.sendHeader(Kind.data)
  }

  sendNotice(notice: Notice): void {
    if (this.dueNotices.length === mostDueNotices)
      this.violation ??= 'it gives no credit for the notices that it asks for'
    else this.dueNotices.push(notice)
    this.sendDueNotices()
  }

  /** Without a listener, the notices that have arrived wait for one. */
  exchangeNotices(listener: ((notice: Notice) => void) | undefined): void {
    if (listener !== undefined) for (const notice of this.arrivedNotices.takeAll()) listener(notice)
    this.sendDueNotices()
  }

  private sendDueNotices(): void {
    const { dueNotices, sender } = this
    while (dueNotices.length > 0 && sender.credits > 0 && (this.state === 'open' || this.state === 'leaving')) {
      if (!sender.sendHeader(Kind.notice, dueNotices.peek())) return
      dueNotices.shift()
    }
  }

  /** Sends what is committed, and then the goodbye, which `hasGoodbyeCompleted` follows. */
  leave(): void {
    if (this.state !== 'open') return
    this.state = 'leaving'
    this.sender.close()
    this.sendWhatIsDue()
  }

  get hasGoodbyeCompleted(): boolean {
    return this.state === 'left' && this.sender.isAllCompleted
  }

  /** Call it once the queue pair is destroyed. What has arrived can still be delivered. */
  stop(): void {
    this.state = 'stopped'
    this.sender.stop()
    this.sender.buffers.clear()
    this.receiver.promise(0, 0)
    if (this.mayHaveLostReceive) this.queues.receives.suspect(1)
    this.mayHaveLostReceive = false
  }

  /** Checks a batch as it arrives, and not when it is delivered: a peer without credit is taking others' buffers. */
  onReceived(slot: number, length: number): void {
    const buffer = this.queues.receives.take(slot)
    this.hasHeardPeer = true
    if (this.violation === undefined && !this.hasPeerLeft) {
      this.violation = this.accept(buffer, length)
      if (this.violation === undefined) return
    }
    this.queues.receives.pool.give(buffer)
  }

  onReceiveFailed(slot: number): void {
    const { receives } = this.queues
    receives.pool.give(receives.take(slot))
  }

  sendOverdueBatch(): void {
    if (this.sender.isOverdue || this.state === 'leaving') this.sender.flush()
  }

  /** Sends what had to wait for credit or a completion, and credit that no reply has carried. */
  sendWhatIsDue(): void {
    const { sender } = this
    this.sendOverdueBatch()
    if (this.emptyBatchesDue > 0) this.sendEmptyBatches()
    if (this.state === 'leaving') this.sendGoodbye()
    if ((this.state === 'open' || this.state === 'leaving') && this.receiver.isCreditBatchDue) {
      sender.flush()
      if (this.receiver.isCreditBatchDue) sender.sendHeader(Kind.credit)
    }
  }

  sweep(isShort: boolean): boolean {
    if (this.state !== 'open') return false
    const { sender, receiver, stats } = this
    const { receives, receiveAllowance, sends } = this.queues
    const isPeerIdle = receiver.recentBatches === 0
    receiver.recentBatches = 0
    if (isShort) {
      receiveAllowance.giveWay(receiver.buffersInUse)
      sends.allowance.giveWay(sender.buffers.held)
    } else {
      receiveAllowance.sweep(receiver.buffersInUse, isPeerIdle)
      sends.allowance.sweep(sender.buffers.held, stats.sends === this.sendsAtLastSweep)
    }
    const wantsBuffers =
      receiver.peerCredits > receiveAllowance.size || (!receives.isShared && receives.holdsRetiredMemory)
    if (wantsBuffers && (isPeerIdle || isShort)) this.recall()
    else this.sendWhatIsDue()
    this.sendsAtLastSweep = stats.sends
    return wantsBuffers || receiveAllowance.isBorrowing || sends.allowance.isBorrowing
  }

  /** Asks the peer to spend its credits. A posted receive cannot be taken back: only a message frees its buffer. */
  recall(): void {
    if (this.state !== 'open') return
    this.sender.flags |= Flag.recall
    this.emptyBatchesDue ||= 1
    this.sendWhatIsDue()
  }

  onShortOfBuffers(): void {
    this.borrow(this.queues.sends.allowance)
  }

  onSendFailure(thrown: unknown): void {
    this.state = 'stopped'
    this.owner.onSendFailure(thrown)
  }

  /** Returns what is wrong with the batch, if anything is. The buffer is then still the caller's. */
  private accept(buffer: MessageBuffer, length: number): string | undefined {
    const { sender } = this
    if (length < batchHeaderBytes) return 'a batch is shorter than its header'
    const header = buffer.memory.view.getUint32(buffer.offset, true)
    const flags = header & (Flag.starved | Flag.recall)
    const kind = (header & 0xffff) - flags
    const credits = header >>> 16
    const isNotice = kind === Kind.notice && this.takesNotices && length >= noticeBatchBytes
    if (!isNotice && (kind < Kind.data || kind > Kind.goodbye)) return `a batch is of the unknown kind ${kind}`
    if (kind === Kind.credit && credits === 0) return 'a credit batch returned no credit'
    if (sender.credits + credits > this.peerDepth) return 'it returned more credit than was spent'
    if (!this.receiver.accept(buffer, kind, length)) return 'it sent a batch without credit'
    sender.credits += credits
    if (isNotice) this.arrivedNotices.push(readNotice(buffer.memory.view, buffer.offset))
    if (kind === Kind.goodbye) {
      this.hasPeerLeft = true
      this.mayHaveLostReceive = false
    }
    if (flags & Flag.starved) this.borrow(this.queues.receiveAllowance)
    if (flags & Flag.recall) this.emptyBatchesDue = sender.credits
    return undefined
  }

  private borrow(allowance: Allowance): void {
    allowance.borrow(this.onGrown)
    if (allowance.isBorrowing) sweepLater(this)
  }

  private sendEmptyBatches(): void {
    const { sender } = this
    this.emptyBatchesDue = Math.min(this.emptyBatchesDue, sender.credits)
    while (this.emptyBatchesDue > 0 && this.state === 'open' && sender.sendHeader(Kind.data)) this.emptyBatchesDue--
  }

  /** Frames that have no credit travel in the goodbye. */
  private sendGoodbye(): void {
    const { sender } = this
    const isSent = sender.hasFrames ? sender.sendFramesAsGoodbye() : sender.sendHeader(Kind.goodbye)
    if (isSent && this.state === 'leaving') this.state = 'left'
  }
}
