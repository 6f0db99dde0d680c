import {
  type ByteView,
  Frame,
  FrameType,
  formatBytes,
  frameHeaderBytes,
  protocolError,
  type RpcError,
} from '@rdma-rpc/core'
import { fragmentSlots } from './backlog.js'

export interface FrameHandler {
  /** Whatever it throws costs the peer its connection. */
  onFrame(frame: Frame): void
  /** The error for a message over `maxBytes`, if the peer cannot know that limit yet. */
  overLimit?(): RpcError | undefined
}

interface Reassembly {
  readonly frame: Frame
  filledBytes: number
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
    this.slots.fill(undefined)
  }

  private readFragment(fragment: Frame): void {
    const slot = fragment.methodId
    const partial = this.slots[slot]
    if (slot >= fragmentSlots || (partial === undefined) !== (fragment.type === FrameType.begin)) {
      throw protocolError(`a fragment does not fit what slot ${slot} holds`)
    }
    if (partial === undefined) this.slots[slot] = { frame: this.begin(fragment), filledBytes: 0 }
    else if (fragment.type === FrameType.abort) this.slots[slot] = undefined
    else this.fill(partial, fragment)
  }

  private begin(fragment: Frame): Frame {
    if (fragment.length < frameHeaderBytes) throw protocolError('a large message begins without its header')
    const frame = new Frame()
    frame.readHeader(fragment.memory, fragment.start)
    if (frame.length > this.maxBytes) {
      const what = `a message of ${formatBytes(frame.length)} is over the limit that it was told`
      throw this.handler.overLimit?.() ?? protocolError(what)
    }
    frame.allocate()
    return frame
  }

  private fill(partial: Reassembly, fragment: Frame): void {
    const { frame } = partial
    if (fragment.length > frame.length - partial.filledBytes) throw protocolError('a message is longer than announced')
    frame.memory.bytes.set(fragment.memory.bytes.subarray(fragment.start, fragment.end), partial.filledBytes)
    partial.filledBytes += fragment.length
    if (partial.filledBytes < frame.length) return
    this.slots[fragment.methodId] = undefined
    this.handler.onFrame(frame)
  }
}
