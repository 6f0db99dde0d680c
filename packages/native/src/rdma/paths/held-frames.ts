import { ByteView, Queue } from '@rdma-rpc/core'
import type { BatchSender } from '../flow/batch-sender.js'

/** Past this, `reserve` pushes back as a link without credit does. */
const mostHeldBytes = 64 * 1024

/**
 * Keeps frames back until the writes before them are in place. One queue pair gives that order for free, but a write
 * that is spread over several paths has none.
 */
export class HeldFrames {
  readonly memory: ByteView
  private readonly items = new Queue<Uint8Array | { isInPlace: boolean }>()
  private heldBytes = 0
  private isStalled = false
  private isOpen = true

  constructor(
    private readonly sender: BatchSender,
    private readonly maxFrameBytes: number,
  ) {
    this.memory = new ByteView(new Uint8Array(maxFrameBytes))
  }

  get isEmpty(): boolean {
    return this.items.length === 0
  }

  /** Later frames wait until the function that it returns has been called. */
  hold(): () => void {
    const write = { isInPlace: false }
    this.items.push(write)
    return () => {
      write.isInPlace = true
    }
  }

  reserve(bytes: number): number {
    if (this.isOpen && this.heldBytes < mostHeldBytes && bytes <= this.maxFrameBytes) return 0
    this.isStalled = true
    this.flush()
    return -1
  }

  commit(end: number): void {
    this.items.push(Buffer.from(this.memory.bytes.subarray(0, end)))
    this.heldBytes += end
  }

  /** Sends the frames that wait for no write, as far as the sender has room. */
  flush(): void {
    const { items, sender } = this
    for (let item = items.peek(); item !== undefined; item = items.peek()) {
      if ('isInPlace' in item ? !item.isInPlace : !this.pass(item)) break
      items.shift()
    }
    sender.flush()
  }

  /** True once for each time that `reserve` found no room, as soon as there is some. */
  takeWritable(): boolean {
    if (!this.isStalled || this.heldBytes >= mostHeldBytes) return false
    this.isStalled = false
    return true
  }

  /** No more frames are taken. Those that are held still leave. */
  close(): void {
    this.isOpen = false
  }

  private pass(frame: Uint8Array): boolean {
    const { sender } = this
    const at = sender.reserve(frame.length)
    if (at < 0) return false
    sender.memory.bytes.set(frame, at)
    sender.commit(at + frame.length)
    this.heldBytes -= frame.length
    return true
  }
}
