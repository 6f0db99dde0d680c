import { type ByteView, type Frame, FrameType, noMemory, protocolError } from '@rdma-rpc/core'
import type { MemoryAccount } from '../load/memory-budget.js'
import { giveSpare, takeSpare } from './spare-bodies.js'

/** A body is allocated once this part of it has arrived, so that merely announcing a length costs nothing. */
const earnestShare = 1 / 256

/** A large message that is being put together. The budget counts the bytes that have arrived, not those announced. */
export class Reassembly {
  /** Set once the budget had no room. The rest of the message is skipped. */
  isRefused = false
  private spare: ByteView | undefined = undefined
  private receivedBytes = 0
  private countedBytes = 0
  /** What has arrived, until the body is allocated. */
  private early: Buffer | undefined = noMemory.bytes

  constructor(
    readonly frame: Frame,
    private readonly account: MemoryAccount,
  ) {
    frame.memory = noMemory
  }

  get isComplete(): boolean {
    return this.receivedBytes === this.frame.length
  }

  /** The rest of the body, once that has memory of its own. */
  get room(): Uint8Array | undefined {
    const { frame } = this
    return frame.owned && !this.isRefused ? frame.memory.bytes.subarray(this.receivedBytes) : undefined
  }

  /** The bytes may lie in `room` already. */
  add(bytes: Uint8Array): void {
    const { frame, receivedBytes: at } = this
    const { length } = bytes
    if (length > frame.length - at) throw protocolError('a message is longer than announced')
    this.receivedBytes += length
    if (this.isRefused || !this.count(length)) return
    const target = this.targetFor(at)
    if (bytes.buffer !== target.buffer) target.set(bytes, at)
  }

  /** Once nothing reads the frame any more. */
  release(): void {
    if (this.spare !== undefined) giveSpare(this.spare)
    this.spare = undefined
  }

  stopCounting(): void {
    this.account.add(-this.countedBytes)
    this.countedBytes = 0
  }

  private count(bytes: number): boolean {
    const { account, frame, countedBytes } = this
    const remainingBytes = frame.length - countedBytes
    const isNewWork = frame.type === FrameType.call
    if (isNewWork ? account.admits(remainingBytes, countedBytes) : account.accepts(remainingBytes, countedBytes)) {
      account.add(bytes)
      this.countedBytes += bytes
      return true
    }
    this.isRefused = true
    this.early = undefined
    frame.memory = noMemory
    this.stopCounting()
    return false
  }

  /** Has room for all that has been received, and holds the first `filledBytes` of it. */
  private targetFor(filledBytes: number): Buffer {
    const { frame, early, receivedBytes } = this
    if (early === undefined) return frame.memory.bytes
    if (receivedBytes >= frame.length * earnestShare) {
      this.spare = takeSpare(frame.length)
      frame.allocate(this.spare)
      this.early = undefined
    } else if (receivedBytes > early.length) this.early = Buffer.allocUnsafeSlow(2 * receivedBytes)
    const target = this.early ?? frame.memory.bytes
    if (target !== early) early.copy(target, 0, 0, filledBytes)
    return target
  }
}
