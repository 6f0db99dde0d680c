import { Queue, type RpcError } from '@rdma-rpc/core'
import type { MemoryAccount } from '../load/memory-budget.js'
import { belongsToCall, type Message } from './message.js'
import { linkIsFull, type MessageWriter, mustPause } from './message-writer.js'

/** How many large messages may be partly sent at once. The last slot is for those that belong to no call. */
export const fragmentSlots = 5
const connectionSlot = fragmentSlots - 1

/** What one turn of the event loop copies at most, so that timers and other connections get theirs. */
const turnBytes = 1024 * 1024
const likeSizeFactor = 2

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

/** The messages that could not go straight into the link. It cuts large ones up, and lets small ones pass them. */
export class Backlog {
  heldBytes = 0
  pausedLanes = 0
  private readonly arrivals = new Queue<Message>()
  /** By call id. */
  private readonly lanes = new Map<number, Lane>()
  /** For a slot. */
  private readonly waitingLanes = new Queue<Lane>()
  /** Oldest first. */
  private readonly runningLanes: Lane[] = []
  private lastLane = 0
  private readonly freeSlots = Array.from({ length: connectionSlot }, (_, slot) => slot)
  /** While positive, it is the small messages' turn. */
  private smallShareBytes = 0

  constructor(
    private readonly writer: MessageWriter,
    private readonly account: MemoryAccount,
  ) {}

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
    this.pausedLanes--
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
      this.smallShareBytes = small ? this.smallShareBytes - bytes : this.writer.maxBodyBytes
      budget -= Math.max(bytes, 256)
    }
    return this.isEmpty ? 'empty' : 'paused'
  }

  discard(error: RpcError): void {
    const messages = [this.arrivals, ...this.lanes.values()].flatMap((queue) => queue.takeAll())
    this.lanes.clear()
    this.waitingLanes.takeAll()
    this.runningLanes.length = 0
    this.hold(-this.heldBytes)
    for (const message of messages) message.settle(error)
  }

  private get lanesCanRun(): boolean {
    return this.runningLanes.length > 0 || (this.waitingLanes.length > 0 && this.freeSlots.length > 0)
  }

  private advanceArrivals(): number {
    const message = this.arrivals.peek() as Message
    const { type, callId } = message
    const isSlow = message.isHeldBack || message.byteLength > this.writer.maxBodyBytes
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
    const lane = this.nextLane()
    const bytes = this.advance(lane, lane.slot)
    if (bytes !== mustPause && lane.length > 0) return bytes
    this.runningLanes.splice(this.runningLanes.indexOf(lane), 1)
    if (lane.length === 0) this.lanes.delete(lane.callId)
    else {
      lane.isPaused = true
      this.pausedLanes++
    }
    if (lane.length === 0 || lane.peek()?.isHeldBack) {
      this.freeSlots.push(lane.slot)
      lane.slot = -1
    }
    return lane.isPaused ? 0 : bytes
  }

  /**
   * Lanes take turns, but a message does not begin beside an older one of like size. Both would arrive later for it, and
   * the receiver would hold both meanwhile.
   */
  private nextLane(): Lane {
    const lanes = this.runningLanes
    for (;;) {
      this.lastLane = (this.lastLane + 1) % lanes.length
      const lane = lanes[this.lastLane] as Lane
      const { byteLength, remainingBytes, state } = lane.peek() as Message
      if (remainingBytes < byteLength || byteLength <= this.writer.maxBodyBytes || state === 'dropped') return lane
      const isAlike = (older: Lane): boolean => (older.peek() as Message).byteLength <= likeSizeFactor * byteLength
      if (lanes.findIndex(isAlike) === this.lastLane) return lane
    }
  }

  /** Takes the queue's first message a step further. Returns what the writer does. */
  private advance(queue: Queue<Message>, slot: number): number {
    const message = queue.peek() as Message
    if (message.state === 'dropped') {
      if (!this.writer.writeAbort(message)) return linkIsFull
      this.retire(queue)
      return 0
    }
    const bytes = this.writer.writeNext(message, slot, slot !== connectionSlot)
    if (bytes >= 0 && message.state === 'waiting' && message.isWritten) this.retire(queue).settle(undefined)
    return bytes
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
