import { type ByteView, type LinkStats, noMemory } from '@rdma-rpc/core'
import type { Allowance } from '../queues/allowance.js'
import type { BufferPool, MessageBuffer } from '../queues/buffer-pool.js'
import type { Poster } from '../queues/poster.js'
import { batchHeaderBytes, Flag, Kind, type Notice, noticeBatchBytes, writeNotice } from './batch-format.js'
import type { BatchReceiver } from './batch-receiver.js'
import { SendBuffers } from './send-buffers.js'

/** A batch this long leaves unasked, so that the peer works on it while the next is written. */
const framesPerBatch = 64
/** The `limit` while no batch is open, which nothing fits below. */
const noBatch = -1

// The id of a SEND is these two flags, below the number of slots that its completion frees.
const holdsBuffer = 1
const holdsTrailer = 2
const slotsShift = 2

export interface SendQueue {
  readonly depth: number
  readonly inlineBytes: number
  readonly poster: Pick<Poster, 'send'>
  readonly pool: BufferPool
  readonly allowance: Allowance
}

export interface SenderOwner {
  /** The allowance has proved too small. */
  onShortOfBuffers(): void
  onSendFailure(thrown: unknown): void
}

/** Writes frames into batches, and sends them. A batch that has no credit yet stays open, and takes more frames. */
export class BatchSender {
  memory: ByteView = noMemory
  maxFrameBytes = 0
  credits = 0
  /** For the next batch. */
  flags = 0
  /** Whether the open batch should have left already. */
  isOverdue = false
  readonly buffers: SendBuffers

  private isOpen = true
  private start = 0
  private end = 0
  private limit = noBatch
  private frames = 0
  private isStalled = false
  private freeSlots: number
  private unsignalled = 0
  private isTrailerInUse = false

  constructor(
    private readonly queue: SendQueue,
    private readonly receiver: BatchReceiver,
    private readonly stats: LinkStats,
    private readonly owner: SenderOwner,
  ) {
    this.freeSlots = queue.depth
    this.buffers = new SendBuffers(queue.pool, queue.allowance)
  }

  get hasFrames(): boolean {
    return this.frames > 0
  }

  get isAllCompleted(): boolean {
    return this.freeSlots === this.queue.depth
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
    if (this.frames === 0) return
    if (this.credits === 0) this.flags |= Flag.starved
    if (this.credits > 0 && this.freeSlots > 0) this.sendFrames(Kind.data)
    else this.isOverdue = true
  }

  /** Sends the open batch as a goodbye, which needs no credit. Returns false if it has to wait for a slot. */
  sendFramesAsGoodbye(): boolean {
    if (this.freeSlots === 0) return false
    this.sendFrames(Kind.goodbye)
    return true
  }

  /** Sends a batch without frames. Returns false if it has to wait for a completion. */
  sendHeader(kind: number, notice?: Notice): boolean {
    const { buffers } = this
    if (this.freeSlots === 0 || this.isTrailerInUse) return false
    if (buffers.current === undefined && !buffers.takeFresh()) return false
    const buffer = buffers.current as MessageBuffer
    const at = buffers.trailerOf(buffer)
    const length = notice === undefined ? batchHeaderBytes : noticeBatchBytes
    if (notice !== undefined) writeNotice(buffer.memory.view, at, notice)
    this.isTrailerInUse = length > this.queue.inlineBytes
    this.send(kind, buffer, at, length, this.isTrailerInUse ? holdsTrailer : 0)
    return true
  }

  /** A signalled SEND completed, and with it the unsignalled ones before it. */
  onSent(id: number): void {
    this.freeSlots += id >>> slotsShift
    if (id & holdsTrailer) this.isTrailerInUse = false
    if ((id & holdsBuffer) === 0) return
    this.buffers.onCompleted()
    if (this.limit === noBatch && this.frames === 0) this.buffers.releaseCurrentIfUnused()
  }

  /** True once for each time that `reserve` found no room, as soon as there is some. */
  takeWritable(): boolean {
    if (!this.isStalled || !this.isOpen || this.frames > 0 || !this.buffers.canTake) return false
    this.isStalled = false
    return true
  }

  /** No more frames are taken. Those that are committed can still be sent. */
  close(): void {
    this.isOpen = false
    this.limit = noBatch
  }

  /** Closes it, and drops what is committed. */
  stop(): void {
    this.close()
    this.frames = 0
    this.isOverdue = false
  }

  private openBatch(bytes: number): number {
    this.flush()
    if (!this.isOpen) return -1
    if (this.frames > 0 || bytes > this.maxFrameBytes || !this.findRoom(bytes)) {
      this.stats.creditStalls++
      this.isStalled = true
      return -1
    }
    const { buffers } = this
    const buffer = buffers.current as MessageBuffer
    this.memory = buffer.memory
    this.start = buffers.next
    this.end = this.start + batchHeaderBytes
    this.limit = Math.min(this.end + this.maxFrameBytes, buffers.trailerOf(buffer))
    return this.end
  }

  /** In a fresh buffer or, at the end of the allowance, behind the batches that the card is still reading. */
  private findRoom(bytes: number): boolean {
    const { buffers } = this
    this.limit = noBatch
    buffers.releaseCurrentIfUnused()
    if (buffers.takeFresh()) return true
    const { current, next } = buffers
    if (current !== undefined && next + batchHeaderBytes + bytes <= buffers.trailerOf(current)) return true
    this.owner.onShortOfBuffers()
    return false
  }

  private sendFrames(kind: number): void {
    const { buffers, start, end } = this
    this.limit = noBatch
    this.frames = 0
    this.isOverdue = false
    // Each batch starts on a cache line.
    buffers.next = Math.ceil(end / 64) * 64
    this.send(kind, buffers.current as MessageBuffer, start, end - start, 0)
  }

  private send(kind: number, buffer: MessageBuffer, offset: number, length: number, idFlags: number): void {
    const { queue, buffers, stats } = this
    const header = kind | this.flags | (this.receiver.takeCredits(kind) << 16)
    buffer.memory.view.setUint32(offset, header, true)
    this.flags = 0
    if (kind === Kind.data || kind === Kind.notice) this.credits--
    // A buffer is wanted back soon, so its SEND is signalled. So is one SEND in each half of the queue, which gives a
    // full queue a completion to wait for.
    const isInline = length <= queue.inlineBytes
    const slots = ++this.unsignalled
    const isSignalled = !isInline || 2 * slots >= queue.depth || kind === Kind.goodbye
    if (isSignalled) this.unsignalled = 0
    if (!isInline) buffers.holdForSend(buffer)
    this.freeSlots--
    stats.sends++
    stats.bytesSent += length - batchHeaderBytes
    try {
      queue.poster.send(
        buffer,
        offset,
        length,
        (slots << slotsShift) | idFlags | (isInline ? 0 : holdsBuffer),
        isSignalled,
      )
    } catch (thrown) {
      this.stop()
      this.owner.onSendFailure(thrown)
    }
    if (this.limit === noBatch && this.frames === 0) buffers.releaseCurrentIfUnused()
  }
}
