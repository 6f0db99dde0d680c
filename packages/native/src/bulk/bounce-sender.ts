import {
  equalSegmentBytes,
  FrameFlag,
  FrameType,
  frameHeaderBytes,
  type LinkStats,
  performance,
  protocolError,
  type RemoteKey,
  sendSegmentFrame,
  writeFrameHeader,
} from '@rdma-rpc/core'
import { partsOfBuffer, sendNotice } from './bounce-frames.js'
import type { BorrowedBuffer, BounceMedium, BulkLink } from './bounce-medium.js'

/** The receiver starts to copy only once a whole segment is there. */
const maxSegmentBytes = 256 * 1024
const leastBufferBytes = 4096
const retryMs = 5000

/** Sends segments through the bounce buffer that the peer has lent, as a ring, and in frames while there is none. */
export class BounceSender {
  private state: 'none' | 'opening' | 'open' | 'returning' | 'closed' = 'none'
  private buffer: BorrowedBuffer | undefined = undefined
  private bufferBytes = 0
  private position = 0
  /** Written, and not yet freed by the peer. */
  private usedBytes = 0
  private isRecalled = false
  /** Whether `send` has returned 0 because the buffer was full, so that `onWritable` is owed. */
  private isStalled = false
  private retryAt = 0

  constructor(
    private readonly link: BulkLink,
    private readonly medium: BounceMedium,
    private readonly stats: LinkStats,
  ) {}

  send(slot: number, bytes: Uint8Array): number {
    const { link, buffer, bufferBytes, position } = this
    if (bytes.length < this.medium.leastBytes) return sendSegmentFrame(link, slot, bytes)
    if (buffer === undefined) {
      const asks = this.state === 'none' && performance.now() >= this.retryAt
      return sendSegmentFrame(link, slot, bytes, asks ? FrameFlag.wantsBounceBuffer : 0)
    }
    const mostBytes = Math.min(Math.floor(bufferBytes / partsOfBuffer), maxSegmentBytes)
    const length = Math.min(equalSegmentBytes(bytes.length, mostBytes), bufferBytes - position)
    const at = link.reserve(frameHeaderBytes)
    if (at < 0) return 0
    if (this.usedBytes + length > bufferBytes || !buffer.write(position, bytes.subarray(0, length))) {
      this.isStalled = true
      return 0
    }
    this.position = (position + length) % bufferBytes
    this.usedBytes += length
    this.stats.bytesSent += length
    writeFrameHeader(link.sendMemory.view, at, 0, FrameType.bounced, 0, slot, length)
    link.commit(at + frameHeaderBytes)
    // The peer copies this segment out while the next is copied in.
    if (length < bytes.length) link.flush()
    return length
  }

  onLent(key: RemoteKey, byteLength: number): void {
    if (this.state !== 'none') throw protocolError('it lent a second bounce buffer')
    if (byteLength < leastBufferBytes || byteLength > this.medium.bufferBytes) {
      throw protocolError(`it lent a bounce buffer of ${byteLength} bytes`)
    }
    this.state = 'opening'
    this.isRecalled = false
    this.bufferBytes = byteLength
    this.position = this.usedBytes = 0
    this.medium.borrow(key, byteLength).then(
      (buffer) => this.onBorrowed(buffer),
      (thrown) => {
        this.medium.onNoBuffer?.(thrown)
        this.giveUp()
      },
    )
  }

  /** A `freed` frame can cross this end's `returned`, and is then ignored. */
  onFreed(bytes: number): void {
    if (this.state !== 'open') return
    if (bytes <= 0 || bytes > this.usedBytes) throw protocolError('it freed more of a bounce buffer than was written')
    this.usedBytes -= bytes
    this.onRoom()
  }

  onRecall(): void {
    this.isRecalled = true
    if (this.state === 'open') this.giveBack()
  }

  /** Returns the buffer because this end is short of memory, and asks for no other for a while. */
  giveUp(): void {
    this.retryAt = performance.now() + retryMs
    if (this.state === 'open' || this.state === 'opening') this.giveBack()
  }

  onRoom(): void {
    if (this.state === 'returning' && sendNotice(this.link, FrameType.returned)) this.state = 'none'
    if (!this.isStalled) return
    this.isStalled = false
    this.link.receiver?.onWritable()
  }

  close(): void {
    this.state = 'closed'
    this.closeBuffer()
  }

  private onBorrowed(buffer: BorrowedBuffer): void {
    if (this.state !== 'opening') {
      buffer.close()
      return
    }
    this.state = 'open'
    this.buffer = buffer
    if (this.isRecalled) this.giveBack()
  }

  private giveBack(): void {
    this.state = 'returning'
    this.closeBuffer()
    this.onRoom()
  }

  private closeBuffer(): void {
    this.buffer?.close()
    this.buffer = undefined
  }
}
