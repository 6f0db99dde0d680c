import {
  type ByteView,
  Frame,
  FrameFlag,
  FrameType,
  formatBytes,
  frameHeaderBytes,
  protocolError,
  type RpcError,
  segmentSlots,
} from '@rdma-rpc/core'
import type { MemoryAccount } from '../load/memory-budget.js'
import { leastAttachmentBytes, tableEntryBytes } from '../messages/encoded.js'
import { beginBodyBytes } from './message.js'
import { Reassembly } from './reassembly.js'

/** As many as a connection can have grants for. */
const maxSpans = 65_536

export interface FrameHandler {
  /** Whatever it throws costs the peer its connection. */
  onFrame(frame: Frame): void
  /** The memory budget has no room for a large message. The frame has its header and its length, but no body. */
  onRefused(frame: Frame): void
  /** The error for a message over `maxBytes`, if the peer cannot know that limit yet. */
  overLimit?(): RpcError | undefined
}

export function isLoneFrame({ view }: ByteView, start: number, end: number): boolean {
  const bodyBytes = end - start - frameHeaderBytes
  return bodyBytes >= 0 && view.getUint32(start, true) === bodyBytes
}

/** Splits batches into frames, and joins segmented messages. It trusts no length. */
export class Inbox {
  private readonly frame = new Frame()
  private readonly slots = new Array<Reassembly | undefined>(segmentSlots).fill(undefined)
  private open = true

  constructor(
    public handler: FrameHandler,
    /** The longest body, checked before anything is allocated for it. */
    public maxBytes: number,
    private readonly account: MemoryAccount,
  ) {}

  read(memory: ByteView, start: number, end: number): void {
    const { frame } = this
    for (let at = start; at < end && this.open; ) {
      if (end - at < frameHeaderBytes) throw protocolError('a batch ends within the header of a frame')
      frame.readHeader(memory, at)
      at = frame.end
      if (at > end) throw protocolError('a frame is longer than its batch')
      if (frame.type >= FrameType.begin && frame.type <= FrameType.abort) this.readSlotFrame(frame)
      else this.handler.onFrame(frame)
    }
  }

  /** Ends a `read` under way too: the link may have freed the batch's memory. */
  close(): void {
    this.open = false
    for (const slot of this.slots.keys()) this.vacate(slot)
  }

  /** Adds the next bytes to the slot's message, whether they came in a frame or as a link's own segment. */
  fill(slot: number, bytes: Uint8Array): void {
    if (!this.open) return
    const partial = this.slots[slot]
    if (partial === undefined) throw misfit(slot)
    const { frame, isRefused: wasRefused } = partial
    partial.add(bytes)
    if (!this.open) return
    if (partial.isComplete) {
      partial.stopCounting()
      this.slots[slot] = undefined
    }
    try {
      if (partial.isRefused && !wasRefused) this.handler.onRefused(frame)
      else if (!partial.isRefused && partial.isComplete) this.handler.onFrame(frame)
    } finally {
      if (partial.isComplete) partial.release()
    }
  }

  roomFor(slot: number): Uint8Array | undefined {
    return this.slots[slot]?.room
  }

  private readSlotFrame(frame: Frame): void {
    const { methodId: slot, type, memory, start, length } = frame
    if (slot >= segmentSlots || (this.slots[slot] === undefined) !== (type === FrameType.begin)) throw misfit(slot)
    if (type === FrameType.begin) this.slots[slot] = this.begin(frame)
    else if (type === FrameType.abort) this.vacate(slot)
    else this.fill(slot, new Uint8Array(memory.bytes.buffer, memory.bytes.byteOffset + start, length))
  }

  private begin({ memory, start, length }: Frame): Reassembly {
    if (length < beginBodyBytes) throw protocolError('a segmented message begins without its header')
    const frame = new Frame()
    frame.readHeader(memory, start)
    const attachmentCount = memory.view.getUint32(frame.start, true)
    frame.attachedBytes = memory.view.getUint32(frame.start + 4, true)
    if (frame.byteLength + attachmentCount * tableEntryBytes > this.maxBytes) {
      const what = `a message of ${formatBytes(frame.byteLength)} is over the limit that it was told`
      throw this.handler.overLimit?.() ?? protocolError(what)
    }
    const mostAttachments = frame.attachedBytes / leastAttachmentBytes + (frame.flags & FrameFlag.spans ? maxSpans : 0)
    if (
      attachmentCount > mostAttachments ||
      (attachmentCount === 0 && (frame.length === 0 || frame.attachedBytes > 0))
    ) {
      throw protocolError('a segmented message announces parts that it cannot have')
    }
    return new Reassembly(frame, attachmentCount, this.account)
  }

  private vacate(slot: number): void {
    this.slots[slot]?.stopCounting()
    this.slots[slot]?.release()
    this.slots[slot] = undefined
  }
}

function misfit(slot: number): RpcError {
  return protocolError(`a segment does not fit what slot ${slot} holds`)
}
