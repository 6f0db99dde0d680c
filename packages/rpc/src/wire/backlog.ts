import { type FrameBatchSender, FrameType, frameHeaderBytes, Queue, RpcError, writeFrameHeader } from '@rdma-rpc/core'
import type { MemoryAccount } from '../load/memory-budget.js'
import { belongsToCall, type Message } from './message.js'

/** How many large messages may be partly sent at once. The last slot is for those that belong to no call. */
export const fragmentSlots = 5
const connectionSlot = fragmentSlots - 1

/** What one turn of the event loop copies at most, so that timers and other connections get theirs. */
const turnBytes = 1024 * 1024

/** A large or held-back message, and what must follow it. */
class Lane extends Queue<Message> {
  /** The receiver's reassembly slot, or -1. */
  slot = -1
  /** Set while it is in neither of the backlog's queues. */
  isPaused = false

  constructor(readonly callId: number) {
    super()
  }
}

/** What `advance` returns in place of a size. */
const linkIsFull = -1
const mustPause = -2

/** The messages that could not go straight into the link. It cuts large ones up, and lets small ones pass them. */
export class Backlog {
  heldBytes = 0
  private readonly arrivals = new Queue<Message>()
  /** By call id. */
  private readonly lanes = new Map<number, Lane>()
  /** For a slot. */
  private readonly waitingLanes = new Queue<Lane>()
  private readonly runningLanes = new Queue<Lane>()
  private readonly freeSlots = Array.from({ length: connectionSlot }, (_, slot) => slot)
  /** While positive, it is the small messages' turn. */
  private smallShareBytes = 0
  private readonly maxBodyBytes: number

  constructor(
    private readonly link: FrameBatchSender,
    private readonly account: MemoryAccount,
  ) {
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
    this.hold(message.heldBytes)
    this.arrivals.push(message)
  }

  /** Returns whether the call's lane was paused. */
  resume(callId: number): boolean {
    const lane = this.lanes.get(callId)
    if (lane?.isPaused !== true) return false
    lane.isPaused = false
    if (lane.slot < 0) this.waitingLanes.push(lane)
    else this.runningLanes.push(lane)
    return true
  }

  /** Writes until nothing is left, all that is left is paused, the link is full, or the turn is over. */
  write(): 'empty' | 'paused' | 'full' | 'later' {
    for (let budget = turnBytes; this.hasArrivals || this.lanesCanRun; ) {
      if (budget <= 0) return 'later'
      const small = this.hasArrivals && (this.smallShareBytes > 0 || !this.lanesCanRun)
      const bytes = small ? this.advanceArrivals() : this.advanceLanes()
      if (bytes === linkIsFull) return 'full'
      this.smallShareBytes = small ? this.smallShareBytes - bytes : this.link.maxFrameBytes
      budget -= Math.max(bytes, 256)
    }
    return this.isEmpty ? 'empty' : 'paused'
  }

  discard(error: RpcError): void {
    const messages = [this.arrivals, ...this.lanes.values()].flatMap((queue) => queue.takeAll())
    this.lanes.clear()
    this.waitingLanes.takeAll()
    this.runningLanes.takeAll()
    this.hold(-this.heldBytes)
    for (const message of messages) message.settle(error)
  }

  private get lanesCanRun(): boolean {
    return this.runningLanes.length > 0 || (this.waitingLanes.length > 0 && this.freeSlots.length > 0)
  }

  private advanceArrivals(): number {
    const message = this.arrivals.peek() as Message
    const { type, callId } = message
    const isSlow = message.isHeldBack || message.byteLength > this.maxBodyBytes
    if (!this.holdsUp(type, callId) && !(isSlow && belongsToCall(type))) {
      return this.advance(this.arrivals, connectionSlot)
    }
    let lane = this.lanes.get(callId)
    if (lane === undefined) {
      lane = new Lane(callId)
      this.lanes.set(callId, lane)
      this.waitingLanes.push(lane)
    }
    lane.push(this.arrivals.shift() as Message)
    return 0
  }

  private advanceLanes(): number {
    if (this.waitingLanes.length > 0 && this.freeSlots.length > 0) {
      const next = this.waitingLanes.shift() as Lane
      next.slot = this.freeSlots.pop() as number
      this.runningLanes.push(next)
    }
    const lane = this.runningLanes.shift() as Lane
    const bytes = this.advance(lane, lane.slot)
    lane.isPaused = bytes === mustPause
    if (lane.length === 0) this.lanes.delete(lane.callId)
    else if (!lane.isPaused) this.runningLanes.push(lane)
    if (lane.length === 0 || (lane.isPaused && lane.peek()?.isHeldBack)) {
      this.freeSlots.push(lane.slot)
      lane.slot = -1
    }
    return lane.isPaused ? 0 : bytes
  }

  /** Writes the next frame of the queue's first message. Returns its size, `linkIsFull` or `mustPause`. */
  private advance(queue: Queue<Message>, slot: number): number {
    const message = queue.peek() as Message
    if (message.state === 'dropped') {
      if (message.slot >= 0 && this.writeMarker(FrameType.abort, message) < 0) return linkIsFull
      this.retire(queue)
      return 0
    }
    if (message.isHeldBack) return mustPause
    const isWhole = message.byteLength <= this.maxBodyBytes
    if (!isWhole && message.slot < 0) {
      message.slot = slot
      if (this.writeMarker(FrameType.begin, message) < 0) message.slot = -1
      return message.slot < 0 ? linkIsFull : 0
    }
    const { link } = this
    const bytes = Math.min(message.remainingBytes, this.maxBodyBytes)
    const at = link.reserve(frameHeaderBytes + bytes)
    if (at < 0) return linkIsFull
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
    if (at < 0) return linkIsFull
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
    this.hold(-message.heldBytes)
    return message
  }

  private hold(bytes: number): void {
    this.heldBytes += bytes
    this.account.add(bytes)
  }
}

function detached(): RpcError {
  return new RpcError(
    'INVALID_ARGUMENT',
    'A binary value was detached or released while it was being sent. One over 64 KiB is borrowed, not copied: keep it until the call settles.',
  )
}
