import { Queue } from '@rdma-rpc/core'
import type { Allowance } from '../queues/allowance.js'
import type { BufferPool, MessageBuffer } from '../queues/buffer-pool.js'
import { noticeBatchBytes } from './batch-format.js'

/**
 * The send buffers that a connection has taken from its pool. It holds one only while a batch is written into it or
 * the card may read it, so an idle connection holds none. The last bytes of each are for a batch without frames, which
 * can thus leave while the batch before them waits for credit.
 */
export class SendBuffers {
  /** Where batches are written. */
  current: MessageBuffer | undefined = undefined
  /** The offset in its memory from which it is unused. */
  next = 0
  held = 0
  /** One entry for each SEND that was not inline and has not completed, oldest first. */
  private readonly underWay = new Queue<MessageBuffer>()

  constructor(
    private readonly pool: BufferPool,
    private readonly allowance: Allowance,
  ) {}

  /** The offset of the room for a batch without frames, and so the end of the room for others. */
  trailerOf(buffer: MessageBuffer): number {
    return buffer.offset + this.pool.slotBytes - noticeBatchBytes
  }

  get canTake(): boolean {
    return this.held < this.allowance.size
  }

  /** Makes an unused buffer the current one, if the allowance has room. The current one must hold no open batch. */
  takeFresh(): boolean {
    if (this.held >= this.allowance.size) return false
    const buffer = this.pool.take() as MessageBuffer
    this.held++
    this.current = buffer
    this.next = buffer.offset
    return true
  }

  /** The card reads the current buffer until `onCompleted`. */
  holdForSend(buffer: MessageBuffer): void {
    buffer.sends++
    this.underWay.push(buffer)
  }

  onCompleted(): void {
    const buffer = this.underWay.shift() as MessageBuffer
    if (--buffer.sends === 0 && buffer !== this.current) this.give(buffer)
  }

  /** For while no batch is open. */
  releaseCurrentIfUnused(): void {
    const { current } = this
    if (current === undefined || current.sends > 0) return
    this.current = undefined
    this.give(current)
  }

  /** Call it once the queue pair is destroyed. */
  clear(): void {
    while (this.underWay.length > 0) this.onCompleted()
    this.releaseCurrentIfUnused()
  }

  private give(buffer: MessageBuffer): void {
    this.held--
    this.pool.give(buffer)
  }
}
