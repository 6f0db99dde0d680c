import { type ByteView, type LinkReceiver, type LinkStats, protocolError, Queue, type RpcError } from '@rdma-rpc/core'
import type { BatchPump } from '../verbs/base/bindings.js'
import { batchHeaderBytes, type Layout } from './layout.js'
import type { Greeting } from './setup/private-data.js'

const Kind = { data: 1, credit: 2, goodbye: 3 } as const
type Kind = (typeof Kind)[keyof typeof Kind]

/** A batch this long leaves unasked, so that the peer works on it while the next is written. */
const framesPerBatch = 64
/** The `limit` while no batch is open, which nothing fits below. */
const noBatch = -1

/**
 * Batches in both directions, and their credits. A data batch needs a credit, which stands for a posted receive. Other
 * batches need none, and cannot overrun the spare receives: each credit batch returns at least half the window, and its
 * buffer is reposted before those credits are spent, so at most two are ever unreposted.
 */
export class BatchFlow {
  maxFrameBytes = 0
  hasPeerLeft = false
  private state: 'open' | 'leaving' | 'left' | 'stopped' = 'open'

  private window = 0
  private credits = 0
  private sendSlot = 0
  private freeSendSlots: number
  private unsignalled = 0
  private end = 0
  private limit = noBatch
  private frames = 0
  private isStalled = false

  /** The lengths of the batches that wait to be delivered, from `receiveSlot` on. */
  private readonly arrived = new Queue<number>()
  private receiveSlot = 0
  /** Receive buffers that are consumed but not reposted, and how many of them held data. */
  private toRepost = 0
  private owed = 0
  private readonly halfDepth: number
  private readonly repostBatch: number

  constructor(
    private readonly pump: Pick<BatchPump, 'send'>,
    private readonly memory: ByteView,
    private readonly layout: Layout,
    private readonly stats: LinkStats,
    private readonly onSendFailure: (thrown: unknown) => void,
  ) {
    this.freeSendSlots = layout.depth
    this.halfDepth = Math.ceil(layout.depth / 2)
    this.repostBatch = Math.ceil(layout.depth / 4)
  }

  open(peer: Greeting): void {
    this.maxFrameBytes = Math.min(this.layout.bufferBytes, peer.bufferBytes)
    this.window = peer.queueDepth
    this.credits = peer.queueDepth
  }

  /** An empty data batch. On iWARP the accepting end may not send until it has received. */
  sayHello(): void {
    this.send(Kind.data, batchHeaderBytes)
  }

  reserve(bytes: number): number {
    return this.end + bytes <= this.limit ? this.end : this.openBatch(bytes)
  }

  commit(end: number): void {
    if (this.limit === noBatch) return
    this.end = end
    if (++this.frames === framesPerBatch) this.flush()
  }

  flush(): void {
    if (this.frames > 0) this.send(Kind.data, this.end - this.sendOffset)
  }

  /** Sends what is committed, and then the goodbye, which `hasGoodbyeCompleted` follows. */
  leave(): void {
    this.flush()
    this.limit = noBatch
    if (this.state === 'open') this.state = 'leaving'
    this.sendWhatIsDue()
  }

  get hasGoodbyeCompleted(): boolean {
    return this.state === 'left' && this.freeSendSlots === this.layout.depth
  }

  /** Nothing more is sent. What has arrived can still be delivered. */
  stop(): void {
    this.state = 'stopped'
    this.limit = noBatch
    this.frames = 0
  }

  /** A signalled SEND completed, and with it the unsignalled ones before it. */
  onSent(count: number): void {
    this.freeSendSlots += count
  }

  onReceived(length: number): void {
    this.arrived.push(length)
  }

  get hasArrivals(): boolean {
    return this.arrived.length > 0
  }

  discardArrivals(): void {
    this.arrived.takeAll()
  }

  /** Hands on every batch that has arrived, up to one that breaks the protocol, whose error it returns. */
  deliver(to: { readonly receiver: LinkReceiver | undefined }): RpcError | undefined {
    const { memory, layout } = this
    while (!this.hasPeerLeft) {
      const length = this.arrived.shift()
      if (length === undefined) break
      const start = this.receiveSlot * layout.slotBytes
      if (++this.receiveSlot === layout.receiveSlots) this.receiveSlot = 0
      const kind = memory.view.getUint16(start, true)
      this.credits += memory.view.getUint16(start + 2, true)
      const problem = this.checkBatch(kind, length)
      if (problem !== undefined) return protocolError(problem)
      if (kind === Kind.data) {
        this.stats.bytesReceived += length - batchHeaderBytes
        if (length > batchHeaderBytes) to.receiver?.onBatch(memory, start + batchHeaderBytes, start + length)
        this.owed++
      } else if (kind === Kind.goodbye) {
        this.hasPeerLeft = true
      }
      // Only now: a reply from inside onBatch must not repost the buffer that is being read.
      this.toRepost++
    }
    return undefined
  }

  /** True once for each time that `reserve` found no room, as soon as there is some. */
  takeWritable(): boolean {
    if (!this.isStalled || !this.hasRoom) return false
    this.isStalled = false
    return true
  }

  /** Credit that no reply has carried, or a goodbye that had to wait for a send buffer. */
  sendWhatIsDue(): void {
    if (this.freeSendSlots === 0) return
    if (this.state === 'leaving') {
      this.state = 'left'
      this.send(Kind.goodbye, batchHeaderBytes)
    } else if (this.owed >= this.halfDepth && this.state === 'open') {
      if (this.frames > 0) this.flush()
      else this.send(Kind.credit, batchHeaderBytes)
    }
  }

  private get sendOffset(): number {
    return this.layout.sendsOffset + this.sendSlot * this.layout.slotBytes
  }

  private get hasRoom(): boolean {
    return this.credits > 0 && this.freeSendSlots > 0 && this.state === 'open'
  }

  private checkBatch(kind: number, length: number): string | undefined {
    if (length < batchHeaderBytes) return 'a batch is shorter than its header'
    if (kind < Kind.data || kind > Kind.goodbye) return `a batch is of the unknown kind ${kind}`
    return this.credits > this.window ? 'it returned more credit than was spent' : undefined
  }

  private openBatch(bytes: number): number {
    this.flush()
    if (!this.hasRoom || bytes > this.maxFrameBytes) {
      if (this.state === 'open') this.stats.creditStalls++
      this.isStalled = true
      return -1
    }
    this.end = this.sendOffset + batchHeaderBytes
    this.limit = this.end + this.maxFrameBytes
    return this.end
  }

  private send(kind: Kind, length: number): void {
    const offset = this.sendOffset
    // Reposts wait for a batch, unless a credit batch is among them.
    const reposts = this.toRepost >= this.repostBatch || this.toRepost > this.owed ? this.toRepost : 0
    this.memory.view.setUint32(offset, reposts > 0 ? kind | (this.owed << 16) : kind, true)
    if (reposts > 0) {
      this.toRepost = 0
      this.owed = 0
    }
    // One signal in each half of the ring means that a full ring always has a completion on its way.
    const covered = ++this.unsignalled
    const isSignalled = covered === this.halfDepth || kind === Kind.goodbye
    if (isSignalled) this.unsignalled = 0
    if (kind === Kind.data) this.credits--
    if (++this.sendSlot === this.layout.depth) this.sendSlot = 0
    this.freeSendSlots--
    this.limit = noBatch
    this.frames = 0
    this.stats.sends++
    this.stats.bytesSent += length - batchHeaderBytes
    try {
      this.pump.send(offset, length, covered, isSignalled, reposts)
    } catch (thrown) {
      this.stop()
      this.onSendFailure(thrown)
    }
  }
}
