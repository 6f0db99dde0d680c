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
  /** The error for a message over `maxBytes`, if the peer cannot know that limit yet. */
  overLimit?(): RpcError | undefined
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

  private readFragment(fragment: Frame): void {
    const slot = fragment.methodId
    const partial = this.slots[slot]
    if (slot >= fragmentSlots || (partial === undefined) !== (fragment.type === FrameType.begin)) {
      throw protocolError(`a fragment does not fit what slot ${slot} holds`)
    }
    if (partial === undefined) this.slots[slot] = this.begin(fragment)
    else if (fragment.type === FrameType.abort) this.vacate(slot)
    else this.fill(partial, fragment)
  }

  private begin(fragment: Frame): Reassembly {
    if (fragment.length < frameHeaderBytes) throw protocolError('a large message begins without its header')
    const frame = new Frame()
    frame.readHeader(fragment.memory, fragment.start)
    if (frame.length > this.maxBytes) {
      const what = `a message of ${formatBytes(frame.length)} is over the limit that it was told`
      throw this.handler.overLimit?.() ?? protocolError(what)
    }
    return new Reassembly(frame, this.account)
  }

  private fill(partial: Reassembly, fragment: Frame): void {
    const { frame, isRefused: wasRefused } = partial
    partial.add(fragment)
    if (partial.isComplete) this.vacate(fragment.methodId)
    // A one-way message takes credit only if its sender does not give it up, which shows at its end.
    const isToldNow = frame.type === FrameType.oneway ? partial.isComplete : !wasRefused
    if (partial.isRefused && isToldNow) this.handler.onRefused(frame)
    else if (!partial.isRefused && partial.isComplete) this.handler.onFrame(frame)
  }

  private vacate(slot: number): void {
    this.slots[slot]?.stopCounting()
    this.slots[slot] = undefined
  }
}
