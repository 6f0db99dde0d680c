import { type LinkSender, Queue, type RpcError, segmentSlots } from '@rdma-rpc/core'
import type { MemoryAccount } from '../load/memory-budget.js'
import { belongsToCall, type Message } from './message.js'

/** The last slot is for the messages that belong to no call. */
const connectionSlot = segmentSlots - 1

/** One turn of the event loop copies at most this much, so that timers and other connections can run. */
const turnBytes = 1024 * 1024
/** A step counts as at least this much, so that a turn of empty messages ends too. */
const leastStepBytes = 256
const similarSizeFactor = 2

/** A segmented or held-back message, and the later messages of its call. */
class Lane extends Queue<Message> {
  /** The receiver's slot, while the lane is running. */
  slot = -1
  /** Set while its first message is held back. */
  isPaused = false

  constructor(readonly callId: number) {
    super()
  }
}

/** The messages that wait for the link. Large ones take turns by segments, and small ones pass between those. */
export class Backlog {
  heldBytes = 0
  private pausedLanes = 0
  /** Set from when the link has refused a lane until it is writable again. */
  private areLanesBlocked = false
  private readonly arrivals = new Queue<Message>()
  /** By call id. */
  private readonly lanes = new Map<number, Lane>()
  /** These lanes wait for a slot. */
  private readonly waitingLanes = new Queue<Lane>()
  /** Oldest first. */
  private readonly runningLanes: Lane[] = []
  private lastLane = 0
  private readonly freeSlots = Array.from({ length: connectionSlot }, (_, slot) => slot)
  /** While positive, it is the small messages' turn. */
  private smallShareBytes = 0

  constructor(
    private readonly link: LinkSender,
    private readonly account: MemoryAccount,
  ) {}

  get hasArrivals(): boolean {
    return this.arrivals.length > 0
  }

  get isEmpty(): boolean {
    return this.arrivals.length === 0 && this.lanes.size === 0
  }

  /** Whether a lane can go on only once the peer has read or answered something. */
  get waitsForPeer(): boolean {
    return this.pausedLanes > 0 || (this.areLanesBlocked && this.runningLanes.length > 0)
  }

  /** Whether a new frame would overtake a large message that it has to follow. */
  holdsUp(type: number, callId: number): boolean {
    return this.lanes.size > 0 && belongsToCall(type) && this.lanes.has(callId)
  }

  /**
   * Writes as much of a message as the link takes now, which spares those bytes a copy. Returns false, having done
   * nothing, if other messages are ahead of it.
   */
  writeAtOnce(message: Message): boolean {
    const { type, callId } = message
    const isNext = !this.hasArrivals && this.lanes.size === this.pausedLanes && !this.holdsUp(type, callId)
    if (!isNext || !belongsToCall(type)) return false
    const slot = this.freeSlots.at(-1) as number
    while (message.writeNext(this.link, slot) > 0) {
      if (!message.isWritten) continue
      message.settle(undefined)
      return true
    }
    this.areLanesBlocked = true
    this.hold(message.heldBytes)
    const lane = new Lane(callId)
    lane.push(message)
    this.lanes.set(callId, lane)
    this.run(lane)
    return true
  }

  add(message: Message): void {
    this.hold(message.heldBytes)
    this.arrivals.push(message)
  }

  onWritable(): void {
    this.areLanesBlocked = false
  }

  /** Returns whether the call's lane was paused. */
  resume(callId: number): boolean {
    const lane = this.lanes.get(callId)
    if (lane?.isPaused !== true) return false
    lane.isPaused = false
    this.pausedLanes--
    this.waitingLanes.push(lane)
    return true
  }

  /** Writes until nothing is left, only lanes are left that wait for the peer, the link is full, or the turn is over. */
  write(): 'empty' | 'paused' | 'full' | 'later' {
    for (let budget = turnBytes; this.hasArrivals || this.lanesCanRun; ) {
      if (budget <= 0) return 'later'
      const isSmallsTurn = this.hasArrivals && (this.smallShareBytes > 0 || !this.lanesCanRun)
      const bytes = isSmallsTurn ? this.advanceArrivals() : this.advanceLanes()
      if (bytes === 0 && !isSmallsTurn) this.areLanesBlocked = true
      // Small messages that have had their share wait too. Otherwise they would take all room before a segment fits.
      if (bytes === 0 && this.hasArrivals) return 'full'
      this.smallShareBytes = isSmallsTurn ? this.smallShareBytes - bytes : this.link.maxFrameBytes
      budget -= Math.max(bytes, leastStepBytes)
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
    return !this.areLanesBlocked && (this.runningLanes.length > 0 || this.waitingLanes.length > 0)
  }

  /** Each step returns the bytes that it has written, at least 1, or 0 if the link had no room. */
  private advanceArrivals(): number {
    const message = this.arrivals.peek() as Message
    const { type, callId } = message
    if (!this.holdsUp(type, callId) && !(message.isSegmented && belongsToCall(type))) {
      return this.advance(this.arrivals, connectionSlot)
    }
    let lane = this.lanes.get(callId)
    if (lane === undefined) {
      lane = new Lane(callId)
      this.lanes.set(callId, lane)
      this.waitingLanes.push(lane)
    }
    lane.push(this.arrivals.shift() as Message)
    return 1
  }

  private advanceLanes(): number {
    if (this.waitingLanes.length > 0 && this.freeSlots.length > 0) this.run(this.waitingLanes.shift() as Lane)
    const lane = this.nextLane()
    const isHeldBack = (lane.peek() as Message).isHeldBack
    const bytes = isHeldBack ? 1 : this.advance(lane, lane.slot)
    // A lane that found no room keeps its turn. Otherwise room for one segment at a time would always go to the other.
    if (bytes === 0) this.lastLane--
    // A message's listener may have closed the connection.
    if (this.runningLanes.length === 0 || (!isHeldBack && lane.length > 0)) return bytes
    this.runningLanes.splice(this.runningLanes.indexOf(lane), 1)
    this.freeSlots.push(lane.slot)
    lane.isPaused = isHeldBack
    if (isHeldBack) this.pausedLanes++
    else this.lanes.delete(lane.callId)
    return bytes
  }

  private run(lane: Lane): void {
    lane.slot = this.freeSlots.pop() as number
    this.runningLanes.push(lane)
  }

  /**
   * Lanes take turns, but a message does not begin while an older message of similar size is under way. Interleaving
   * the two would delay both, and the receiver would hold both meanwhile.
   */
  private nextLane(): Lane {
    const lanes = this.runningLanes
    for (;;) {
      this.lastLane = (this.lastLane + 1) % lanes.length
      const lane = lanes[this.lastLane] as Lane
      const { byteLength, slot, state } = lane.peek() as Message
      if (slot >= 0 || byteLength <= this.link.maxFrameBytes || state === 'dropped') return lane
      const isAlike = (older: Lane): boolean => (older.peek() as Message).byteLength <= similarSizeFactor * byteLength
      if (lanes.findIndex(isAlike) === this.lastLane) return lane
    }
  }

  /** Takes the queue's first message a step further. */
  private advance(queue: Queue<Message>, slot: number): number {
    const message = queue.peek() as Message
    if (message.state === 'dropped') {
      if (!message.writeAbort(this.link)) return 0
      this.retire(queue)
      return 1
    }
    const bytes = message.writeNext(this.link, slot)
    if (bytes > 0 && message.isWritten) this.retire(queue).settle(undefined)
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
