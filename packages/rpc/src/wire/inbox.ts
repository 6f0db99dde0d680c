import {
  type ByteView,
  Frame,
  FrameType,
  formatBytes,
  frameHeaderBytes,
  protocolError,
  type RpcError,
} from '@rdma-rpc/core'
import type { MemoryAccount } from '../load/memory-budget.js'
import { fragmentSlots } from './backlog.js'
import { Reassembly } from './reassembly.js'

export interface FrameHandler {
  /** Whatever it throws costs the peer its connection. */
  onFrame(frame: Frame): void
  /** The memory budget has no room for a large message. The frame has its header and its length, but no body. */
  onRefused(frame: Frame): void
  /** One has begun to arrive. */
  onLargeMessage?(byteLength: number): void
  /** The error for a message over `maxBytes`, if the peer cannot know that limit yet. */
  overLimit?(): RpcError | undefined
}

export function isLoneFrame({ view }: ByteView, start: number, end: number): boolean {
  const bodyBytes = end - start - frameHeaderBytes
  return bodyBytes >= 0 && view.getUint32(start, true) === bodyBytes
}

/** Splits batches into frames, and puts large messages together again. It trusts no length. */
export class Inbox {
  private readonly frame = new Frame()
  private readonly slots = new Array<Reassembly | undefined>(fragmentSlots).fill(undefined)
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
      if (frame.type >= FrameType.begin && frame.type <= FrameType.abort) this.readFragment(frame)
      else this.handler.onFrame(frame)
    }
  }

  /** Ends a `read` under way too: the link may have freed the batch's memory. */
  close(): void {
    this.open = false
    for (const slot of this.slots.keys()) this.vacate(slot)
  }

  /** The next bytes of the slot's message, however they have come. */
  fill(slot: number, bytes: Uint8Array): void {
    if (!this.open) return
    const partial = this.slots[slot]
    if (partial === undefined) throw misfit(slot)
    const { frame, isRefused: wasRefused } = partial
    partial.add(bytes)
    // A one-way message takes credit only if its sender does not give it up, which shows at its end.
    const isToldNow = frame.type === FrameType.oneway ? partial.isComplete : !wasRefused
    if (partial.isComplete) {
      partial.stopCounting()
      this.slots[slot] = undefined
    }
    try {
      if (partial.isRefused && isToldNow) this.handler.onRefused(frame)
      else if (!partial.isRefused && partial.isComplete) this.handler.onFrame(frame)
    } finally {
      if (partial.isComplete) partial.release()
    }
  }

  roomFor(slot: number): Uint8Array | undefined {
    return this.slots[slot]?.room
  }

  private readFragment(fragment: Frame): void {
    const { methodId: slot, type, memory, start, length } = fragment
    if (slot >= fragmentSlots || (this.slots[slot] === undefined) !== (type === FrameType.begin)) throw misfit(slot)
    if (type === FrameType.begin) this.slots[slot] = this.begin(fragment)
    else if (type === FrameType.abort) this.vacate(slot)
    else this.fill(slot, new Uint8Array(memory.bytes.buffer, memory.bytes.byteOffset + start, length))
  }

  private begin(fragment: Frame): Reassembly {
    if (fragment.length < frameHeaderBytes) throw protocolError('a large message begins without its header')
    const frame = new Frame()
    frame.readHeader(fragment.memory, fragment.start)
    if (frame.length > this.maxBytes) {
      const what = `a message of ${formatBytes(frame.length)} is over the limit that it was told`
      throw this.handler.overLimit?.() ?? protocolError(what)
    }
    this.handler.onLargeMessage?.(frame.length)
    return new Reassembly(frame, this.account)
  }

  private vacate(slot: number): void {
    this.slots[slot]?.stopCounting()
    this.slots[slot]?.release()
    this.slots[slot] = undefined
  }
}

function misfit(slot: number): RpcError {
  return protocolError(`a fragment does not fit what slot ${slot} holds`)
}
