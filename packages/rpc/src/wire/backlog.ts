import { type FrameBatchSender, FrameType, frameHeaderBytes, Queue, RpcError, writeFrameHeader } from '@rdma-rpc/core'
import { belongsToCall, type Message } from './message.js'

/** How many large messages may be partly sent at once. The last slot is for those that belong to no call. */
export const fragmentSlots = 5
const connectionSlot = fragmentSlots - 1

/** What one turn of the event loop copies at most, so that timers and other connections get theirs. */
const turnBytes = 1024 * 1024

/** The messages that could not go straight into the link. It cuts large ones up, and lets small ones pass them. */
export class Backlog {
  heldBytes = 0
  private readonly arrivals = new Queue<Message>()
  /** By call id: a large message, and what must follow it. */
  private readonly lanes = new Map<number, Queue<Message>>()
  private readonly waitingLanes = new Queue<Queue<Message>>()
  private readonly runningLanes = new Queue<{ messages: Queue<Message>; slot: number }>()
  private readonly freeSlots = Array.from({ length: connectionSlot }, (_, slot) => slot)
  /** While positive, it is the small messages' turn. */
  private smallShareBytes = 0
  private readonly maxBodyBytes: number

  constructor(private readonly link: FrameBatchSender) {
    this.maxBodyBytes = link.maxFrameBytes - frameHeaderBytes
  }

  get hasArrivals(): boolean {
    return this.arrivals.length > 0
  }

  get isEmpty(): boolean {
    return this.arrivals.length === 0 && this.lanes.size === 0
  }

  /** Whether a new frame would overtake a large message that it has to follow. */
  holdsUp(type: number, callId: number): boolean {
    return this.lanes.size > 0 && belongsToCall(type) && this.lanes.has(callId)
  }

  add(message: Message): void {
    this.heldBytes += message.heldBytes
    this.arrivals.push(message)
  }

  /** Writes until nothing is left, the link is full, or the turn is over. */
  write(): 'empty' | 'full' | 'later' {
    for (let budget = turnBytes; budget > 0; ) {
      if (this.isEmpty) return 'empty'
      const small = this.hasArrivals && (this.smallShareBytes > 0 || this.lanes.size === 0)
      const bytes = small ? this.advanceArrivals() : this.advanceLanes()
      if (bytes < 0) return 'full'
      this.smallShareBytes = small ? this.smallShareBytes - bytes : this.link.maxFrameBytes
      budget -= Math.max(bytes, 256)
    }
    return this.isEmpty ? 'empty' : 'later'
  }

  discard(error: RpcError): void {
    const messages = [this.arrivals, ...this.lanes.values()].flatMap((queue) => queue.takeAll())
    this.lanes.clear()
    this.heldBytes = 0
    for (const message of messages) message.settle(error)
  }

  private advanceArrivals(): number {
    const message = this.arrivals.peek() as Message
    const { type, callId } = message
    const isLarge = message.byteLength > this.maxBodyBytes
    if (!this.holdsUp(type, callId) && !(isLarge && belongsToCall(type))) {
      return this.advance(this.arrivals, connectionSlot)
    }
    let lane = this.lanes.get(callId)
    if (lane === undefined) {
      lane = new Queue()
      this.lanes.set(callId, lane)
      this.waitingLanes.push(lane)
    }
    lane.push(this.arrivals.shift() as Message)
    return 0
  }

  private advanceLanes(): number {
    if (this.waitingLanes.length > 0 && this.freeSlots.length > 0) {
      const messages = this.waitingLanes.shift() as Queue<Message>
      this.runningLanes.push({ messages, slot: this.freeSlots.pop() as number })
    }
    const lane = this.runningLanes.shift() as { messages: Queue<Message>; slot: number }
    const { callId } = lane.messages.peek() as Message
    const bytes = this.advance(lane.messages, lane.slot)
    if (lane.messages.length > 0) {
      this.runningLanes.push(lane)
    } else {
      this.lanes.delete(callId)
      this.freeSlots.push(lane.slot)
    }
    return bytes
  }

  /** Writes the next frame of the queue's first message. Returns its size, or -1 if the link is full. */
  private advance(queue: Queue<Message>, slot: number): number {
    const message = queue.peek() as Message
    if (message.state === 'dropped') {
      if (message.slot >= 0 && this.writeMarker(FrameType.abort, message) < 0) return -1
      this.retire(queue)
      return 0
    }
    const isWhole = message.byteLength <= this.maxBodyBytes
    if (!isWhole && message.slot < 0) {
      message.slot = slot
      if (this.writeMarker(FrameType.begin, message) < 0) message.slot = -1
      return message.slot < 0 ? -1 : 0
    }
    const { link } = this
    const bytes = Math.min(message.remainingBytes, this.maxBodyBytes)
    const at = link.reserve(frameHeaderBytes + bytes)
    if (at < 0) return -1
    const { view, bytes: target } = link.sendMemory
    if (!message.copyInto(target, at + frameHeaderBytes, bytes)) {
      message.settle(detached())
      return 0
    }
    if (isWhole) writeFrameHeader(view, at, bytes, message.type, message.flags, message.methodId, message.callId)
    else writeFrameHeader(view, at, bytes, FrameType.more, 0, message.slot, 0)
    link.commit(at + frameHeaderBytes + bytes)
    if (message.remainingBytes === 0) this.retire(queue).settle(undefined)
    return frameHeaderBytes + bytes
  }

  /** The frame that begins a large message carries that message's own header. */
  private writeMarker(type: number, message: Message): number {
    const { link } = this
    const length = type === FrameType.begin ? frameHeaderBytes : 0
    const at = link.reserve(frameHeaderBytes + length)
    if (at < 0) return -1
    const { view } = link.sendMemory
    const body = at + frameHeaderBytes
    writeFrameHeader(view, at, length, type, 0, message.slot, 0)
    if (length > 0) {
      writeFrameHeader(view, body, message.byteLength, message.type, message.flags, message.methodId, message.callId)
    }
    link.commit(body + length)
    return 0
  }

  private retire(queue: Queue<Message>): Message {
    const message = queue.shift() as Message
    this.heldBytes -= message.heldBytes
    return message
  }
}

function detached(): RpcError {
  return new RpcError(
    'INVALID_ARGUMENT',
    'A binary value was detached or released while it was being sent. One over 64 KiB is borrowed, not copied: keep it until the call settles.',
  )
}
