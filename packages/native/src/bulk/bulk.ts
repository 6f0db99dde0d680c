import { type ByteView, Frame, FrameFlag, FrameType, frameHeaderBytes, type LinkStats } from '@rdma-rpc/core'
import { readKey } from './bounce-frames.js'
import type { BounceMedium, BulkLink } from './bounce-medium.js'
import { BounceReceiver } from './bounce-receiver.js'
import { BounceSender } from './bounce-sender.js'

/** No user's code runs between reading a header and using it, so one object serves the thread. */
const frame = new Frame()

/**
 * How the segments of large messages cross a link whose batches are small: each end lends the other a bounce buffer.
 * The sender's one copy then frees its user's array, without waiting for the receiver.
 */
export class Bulk {
  readonly sender: BounceSender
  readonly receiver: BounceReceiver

  constructor(
    private readonly link: BulkLink,
    medium: BounceMedium,
    stats: LinkStats,
  ) {
    this.sender = new BounceSender(link, medium, stats)
    this.receiver = new BounceReceiver(link, medium, stats)
  }

  /** Delivers a batch, and takes its own frames out of it. Throws a protocol error. */
  read(memory: ByteView, start: number, end: number): void {
    const { link } = this
    const { view } = memory
    let delivered = start
    for (let at = start; at + frameHeaderBytes <= end; ) {
      const next = at + frameHeaderBytes + view.getUint32(at, true)
      const type = view.getUint8(at + 4)
      if (next <= end && (type === FrameType.segment || (type >= FrameType.lend && type <= FrameType.returned))) {
        if (at > delivered) link.deliverFrames(memory, delivered, at)
        if (link.receiver === undefined) return
        delivered = next
        frame.readHeader(memory, at)
        // A peer can change shared memory between two reads.
        frame.end = next
        this.onFrame(type)
      }
      at = next
    }
    if (end > delivered) link.deliverFrames(memory, delivered, end)
  }

  /** The link has room again, for frames or for writes. */
  onRoom(): void {
    this.receiver.onRoom()
    this.sender.onRoom()
  }

  /** Gives up the buffers of both directions, because their memory is needed. Safe to repeat. */
  giveWay(): void {
    this.receiver.recall()
    this.sender.giveUp()
  }

  close(): void {
    this.sender.close()
    this.receiver.close()
  }

  private onFrame(type: number): void {
    const { methodId: slot, callId: count } = frame
    if (type === FrameType.segment) this.onSegment(slot)
    else if (type === FrameType.bounced) this.receiver.onBounced(slot, count)
    else if (type === FrameType.freed) this.sender.onFreed(count)
    else if (type === FrameType.lend) this.sender.onLent(readKey(frame), count)
    else if (type === FrameType.recall) this.sender.onRecall()
    else this.receiver.onReturned()
  }

  private onSegment(slot: number): void {
    const { memory, start, length, flags } = frame
    this.link.receiver?.onSegment(slot, new Uint8Array(memory.bytes.buffer, memory.bytes.byteOffset + start, length))
    if (flags & FrameFlag.wantsBounceBuffer) this.receiver.onAsked(length)
  }
}
