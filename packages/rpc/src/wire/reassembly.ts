import {
  allocateReceived,
  type Frame,
  FrameType,
  noMemory,
  protocolError,
  returnScratch,
  takeScratch,
} from '@rdma-rpc/core'
import type { MemoryAccount } from '../load/memory-budget.js'
import { leastAttachmentBytes, tableEntryBytes } from '../messages/encoded.js'

/** A part is allocated once this share of it has arrived, so that merely announcing a length costs nothing. */
const shareBeforeAllocation = 1 / 256

/**
 * A segmented message that is being joined: first its head with the table of attachments, then each attachment in a
 * buffer of its own. The budget counts the bytes that have arrived, not those announced.
 */
export class Reassembly {
  /** Set once the budget had no room. The rest of the message is skipped. */
  isRefused = false
  private missingBytes: number
  private countedBytes = 0
  /** The index of the attachment that is being filled, or -1 for the head. */
  private part = -1
  private partBytes: number
  private filledBytes = 0
  /** Holds `filledBytes`. It is shorter than `partBytes` until the part is allocated. */
  private target: Uint8Array = noMemory.bytes

  /** The frame has the head's length and `attachedBytes`. */
  constructor(
    readonly frame: Frame,
    private readonly attachmentCount: number,
    private readonly account: MemoryAccount,
  ) {
    frame.end = frame.length
    frame.start = 0
    frame.memory = noMemory
    this.partBytes = frame.end + attachmentCount * tableEntryBytes
    this.missingBytes = this.partBytes + frame.attachedBytes
  }

  get isComplete(): boolean {
    return this.missingBytes === 0
  }

  /** The unfilled rest of an attachment. A link never gets the head's memory, which is reused after an abort. */
  get room(): Uint8Array | undefined {
    return this.part >= 0 && this.target.length === this.partBytes ? this.target.subarray(this.filledBytes) : undefined
  }

  /** The link may have read the bytes into `room` already, and then they are not copied. */
  add(bytes: Uint8Array): void {
    const { length } = bytes
    if (length > this.missingBytes) throw protocolError('a message is longer than announced')
    const isKept = !this.isRefused && this.count(length)
    this.missingBytes -= length
    for (let at = 0; isKept && at < length; ) {
      const count = Math.min(length - at, this.partBytes - this.filledBytes)
      this.fill(count === length ? bytes : bytes.subarray(at, at + count))
      at += count
    }
  }

  /** Call it once nothing reads the frame any more. */
  release(): void {
    const { frame } = this
    if (frame.memory !== noMemory) returnScratch(frame.memory)
    frame.memory = noMemory
    frame.attachments = undefined
    this.target = noMemory.bytes
  }

  stopCounting(): void {
    this.account.add(-this.countedBytes)
    this.countedBytes = 0
  }

  private count(bytes: number): boolean {
    const { account } = this
    if (this.hasRoomFor(bytes)) {
      account.add(bytes)
      this.countedBytes += bytes
      return true
    }
    this.isRefused = true
    this.release()
    this.stopCounting()
    return false
  }

  /** A one-way message is never refused, since its sender counts it as delivered. At worst its connection is closed. */
  private hasRoomFor(bytes: number): boolean {
    const { account, frame, countedBytes, missingBytes } = this
    if (frame.type === FrameType.oneway) return account.makeRoom(bytes)
    const isNewWork = frame.type === FrameType.call
    return isNewWork ? account.admits(missingBytes, countedBytes) : account.accepts(missingBytes, countedBytes)
  }

  private fill(bytes: Uint8Array): void {
    const at = this.filledBytes
    this.filledBytes += bytes.length
    if (this.target.length < this.partBytes) this.grow(at)
    const { target } = this
    if (bytes.buffer !== target.buffer || bytes.byteOffset !== target.byteOffset + at) target.set(bytes, at)
    if (this.filledBytes === this.partBytes) this.finishPart()
  }

  private grow(keptBytes: number): void {
    const { target: early, filledBytes, partBytes } = this
    if (filledBytes >= partBytes * shareBeforeAllocation) {
      if (this.part < 0) this.frame.memory = takeScratch(partBytes)
      this.target = this.part < 0 ? this.frame.memory.bytes : allocateReceived(partBytes)
    } else if (filledBytes > early.length) this.target = Buffer.allocUnsafeSlow(2 * filledBytes)
    if (keptBytes > 0 && this.target !== early) this.target.set(early.subarray(0, keptBytes))
  }

  private finishPart(): void {
    const { frame, attachmentCount } = this
    if (frame.attachments === undefined) this.checkTable()
    else frame.attachments[this.part] = this.target.buffer as ArrayBuffer
    this.target = noMemory.bytes
    this.filledBytes = this.partBytes = 0
    while (this.partBytes === 0 && ++this.part < attachmentCount) this.partBytes = this.lengthOf(this.part)
  }

  private checkTable(): void {
    const { frame, attachmentCount } = this
    let total = 0
    for (let index = 0; index < attachmentCount; index++) {
      const length = this.lengthOf(index)
      total += length > 0 && length < leastAttachmentBytes ? Infinity : length
    }
    if (total !== frame.attachedBytes) throw protocolError("a message's attachments do not have the lengths announced")
    if (attachmentCount > 0) frame.attachments = new Array(attachmentCount).fill(undefined)
  }

  private lengthOf(index: number): number {
    const { memory, end } = this.frame
    return memory.view.getUint32(end + index * tableEntryBytes, true)
  }
}
