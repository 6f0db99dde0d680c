import {
  type Access,
  type ByteView,
  clearTimeout,
  type Direction,
  type Extent,
  formatAddress,
  type Link,
  type LinkGrant,
  type LinkReceiver,
  type LinkStats,
  longestTimerMs,
  type MaybePromise,
  messageOf,
  type PollMode,
  protocolError,
  type RdmaSettings,
  type RemoteKey,
  RpcError,
  setImmediate,
  setTimeout,
  type TransferRange,
} from '@rdma-rpc/core'
import { Bulk } from '../bulk/bulk.js'
import { type NativeCmEvent, Operation, statusName, verbs } from '../verbs/base/bindings.js'
import { RdmaBounceMedium } from './bounce-medium.js'
import { describeBindFailure, describeCompletion } from './completion-errors.js'
import { BatchFlow } from './flow/batch-flow.js'
import { elasticSpareReceives } from './flow/batch-format.js'
import type { BatchSender } from './flow/batch-sender.js'
import { DeviceMemory } from './memory/device-memory.js'
import { withLockedMemory } from './optional-pins.js'
import type { CompletionTarget } from './queues/completion-dispatcher.js'
import { LinkQueues } from './queues/link-queues.js'
import type { CmId } from './setup/cm-id.js'
import type { Greeting } from './setup/private-data.js'

/** A link over one RC queue pair. The dialler and the listener make it before they connect or accept. */
export class RdmaLink implements Link, CompletionTarget {
  readonly transport = 'rdma'
  readonly certificate = undefined
  readonly address: string
  receiver: LinkReceiver | undefined = undefined
  hasCompletions = false
  /** Told once, of the first batch that arrives or of the link's end before that. */
  onFirstSign: ((error?: RpcError) => void) | undefined = undefined

  private readonly flow: BatchFlow
  private readonly sender: BatchSender
  private readonly memory: DeviceMemory
  private readonly bulk: Bulk
  private readonly counters: LinkStats = { bytesSent: 0, bytesReceived: 0, sends: 0, creditStalls: 0, pinnedBytes: 0 }
  private isOpen = false
  /** Until then, batches wait in their buffers, and the end of the link with them. */
  private isDelivering = false
  /** It has had its share of this turn of the event loop, and batches are left. */
  private awaitsTurn = false
  /** Of the first request that failed, unless that was only flushed and a later one was not. */
  private failure: { why: string; isFlush: boolean } | undefined = undefined
  /** The peer has misused a bounce buffer, so none of its later batches is delivered. */
  private isGarbled = false
  private hasDisconnected = false
  private hasCmEnded = false
  private ending: RpcError | undefined = undefined
  private closed: Promise<void> | undefined = undefined
  private onClosed: (() => void) | undefined = undefined

  /** Takes the id over, unless it rejects, as it does if the id is closed meanwhile. */
  static async create(id: CmId, settings: RdmaSettings, poll: PollMode): Promise<RdmaLink> {
    // A card pins a new group's queues too.
    const queues = await withLockedMemory(() => new LinkQueues(id.handle, settings, poll))
    try {
      await queues.reserve(queues.plan.guaranteedSendBuffers, queues.plan.guaranteedCredits + elasticSpareReceives)
      await queues.createQueuePair()
      return new RdmaLink(id, queues, settings)
    } catch (thrown) {
      queues.free()
      throw thrown
    }
  }

  private constructor(
    private readonly id: CmId,
    readonly queues: LinkQueues,
    settings: RdmaSettings,
  ) {
    const { host = '', port = 0 } = verbs().queryId(id.handle).destination ?? {}
    this.address = formatAddress({ scheme: 'rdma', host, port })
    this.memory = new DeviceMemory(queues, settings.relaxedOrdering, this.counters, (why) => this.lose(why))
    this.flow = new BatchFlow(queues.forFlow, this.counters, {
      onRoom: () => this.advance(),
      onSendFailure: (thrown) => setImmediate(() => this.lose(`a batch could not be sent (${messageOf(thrown)})`)),
    })
    this.sender = this.flow.sender
    this.bulk = new Bulk(this, new RdmaBounceMedium(this.memory, () => this.bulk.giveWay()), this.counters)
    this.memory.work.onFreeSlot = () => this.bulk.onRoom()
    queues.reportTo(this)
  }

  get greeting(): Greeting {
    const { plan, device, responderResources } = this.queues
    const atomicDepth = device.attributes.atomics ? responderResources : 0
    return { queueDepth: plan.depth, firstCredits: plan.guaranteedCredits, bufferBytes: plan.bufferBytes, atomicDepth }
  }

  /** Comes before `open` for a peer without elastic credits, which starts with all its credits. */
  async reserveFixedCredits(): Promise<void> {
    const { receiveSlots, guaranteedCredits } = this.queues.plan
    await this.queues.reserve(0, receiveSlots - guaranteedCredits - elasticSpareReceives)
  }

  /**
   * Posts the receives, so the listener calls it before it accepts. Only from here on does the link end by itself: a
   * rejection flushes the queue pair too, but its event says why.
   */
  open(peer: Greeting, side: 'dialler' | 'listener'): void {
    if (this.ending !== undefined) throw this.ending
    this.flow.open(peer)
    this.queues.poster.postReceives()
    if (side === 'dialler') this.flow.sayHello()
    this.memory.peerHasAtomics = peer.atomicDepth > 0
    this.id.onEvent = (event) => this.onCmEvent(event)
    this.queues.onFailure = (why) => this.lose(why)
    this.queues.recall = () => this.flow.recall()
    this.isOpen = true
  }

  start(receiver: LinkReceiver): void {
    if (this.closed !== undefined) return
    this.receiver = receiver
    setImmediate(() => {
      this.isDelivering = true
      this.advance()
    })
  }

  get maxFrameBytes(): number {
    return this.sender.maxFrameBytes
  }

  get sendMemory(): ByteView {
    return this.sender.memory
  }

  reserve(bytes: number): number {
    return this.sender.reserve(bytes)
  }

  commit(end: number): void {
    this.sender.commit(end)
  }

  flush(): void {
    this.sender.flush()
  }

  sendSegment(slot: number, bytes: Uint8Array): number {
    return this.bulk.sender.send(slot, bytes)
  }

  /** For the flow, which delivers each batch through this. */
  onBatch(memory: ByteView, start: number, end: number): void {
    if (this.receiver === undefined || this.isGarbled) return
    try {
      this.bulk.read(memory, start, end)
    } catch (thrown) {
      this.isGarbled = true
      this.flow.violation ??= messageOf(thrown)
      this.end('it broke the protocol')
    }
  }

  deliverFrames(memory: ByteView, start: number, end: number): void {
    this.receiver?.onBatch(memory, start, end)
  }

  get chunkBytes(): number {
    return this.memory.chunkBytes
  }

  get chunksInFlight(): number {
    return this.memory.chunksInFlight
  }

  async grant(extent: Extent, access: Access): Promise<LinkGrant> {
    const { addr, rkey, withdraw } = await this.memory.grant(extent, access)
    // A closing link is about to end all access. Force before that would fail the queue pair under its last batches.
    const withdrawInTurn = (peerStopped: boolean): MaybePromise =>
      peerStopped || this.closed === undefined ? withdraw(peerStopped) : this.closed.then(() => withdraw(false))
    return { addr, rkey, withdraw: withdrawInTurn }
  }

  grantMoved(): undefined {}

  mapMoved(): undefined {}

  transfer(direction: Direction, ranges: readonly TransferRange[]): Promise<void> {
    return this.memory.transfer(direction, ranges)
  }

  fetchAdd(at: RemoteKey, add: bigint): Promise<bigint> {
    return this.memory.fetchAdd(at, add)
  }

  compareSwap(at: RemoteKey, expected: bigint, next: bigint): Promise<bigint> {
    return this.memory.compareSwap(at, expected, next)
  }

  stats(): LinkStats {
    return { ...this.counters, pinnedBytes: this.queues.pinnedBytes + this.memory.pinnedBytes }
  }

  close(lingerMs: number): Promise<void> {
    this.closed ??= new Promise((resolve) => {
      this.receiver = undefined
      this.isDelivering = true
      // Never at once: the caller may be in the middle of a batch.
      const waitMs = this.ending === undefined ? Math.min(lingerMs, longestTimerMs) : 0
      const timer = setTimeout(() => this.abandon(), waitMs)
      this.onClosed = () => {
        clearTimeout(timer)
        resolve()
      }
      this.flow.leave()
    })
    return this.closed
  }

  /** Frees everything now, without a goodbye. */
  abandon(): void {
    this.receiver = undefined
    this.onFirstSign = undefined
    this.isDelivering = true
    this.end('it was closed')
    this.advance()
  }

  onCompletion(operation: number, status: number, id: number, value: number): void {
    if (status !== 0) this.onFailedRequest(operation, id, status, value)
    else if (operation === Operation.receive) this.flow.onReceived(id, value)
    else if (operation === Operation.send) this.sender.onSent(id)
    else this.memory.work.onCompleted(id)
  }

  afterCompletions(): void {
    if (!this.isOpen) return
    if (this.failure === undefined) {
      this.advance()
      return
    }
    // A flush only says that the queue pair failed. An async event, or a completion behind it, may say why.
    this.queues.device.handleEvents()
    this.lose(this.failure.why)
  }

  private onFailedRequest(operation: number, id: number, status: number, vendorError: number): void {
    if (operation === Operation.receive) this.flow.onReceiveFailed(id)
    else if (operation !== Operation.send) this.memory.work.onFailed(id, status, vendorError)
    if (this.failure?.isFlush === false) return
    const isFlush = statusName(status) === 'WR_FLUSH_ERR'
    const isRefusedBind = operation === Operation.bind && !isFlush
    if (isRefusedBind) this.queues.device.hasFailedToBind = true
    this.failure = { why: (isRefusedBind ? describeBindFailure : describeCompletion)(status, vendorError), isFlush }
  }

  /** Does all that the completions so far allow. It is the only caller of the receiver. */
  private advance(): void {
    const { flow, onFirstSign } = this
    if (flow.violation !== undefined) this.end('it broke the protocol')
    if (onFirstSign !== undefined && (flow.hasHeardPeer || this.ending !== undefined)) {
      this.onFirstSign = undefined
      onFirstSign(flow.hasHeardPeer ? undefined : this.ending)
    }
    if (!this.isDelivering) return
    if (!this.awaitsTurn && flow.receiver.deliverTurn(this)) this.deliverNextTurn()
    // On iWARP a completion does not mean that the peer has the data, so there it is the peer that disconnects.
    if (flow.hasPeerLeft || (flow.hasGoodbyeCompleted && !this.queues.device.isIwarp)) this.end('it was closed')
    if (this.ending !== undefined) {
      this.finish(this.ending)
      return
    }
    flow.sendOverdueBatch()
    if (this.sender.takeWritable()) {
      this.bulk.onRoom()
      this.receiver?.onWritable()
    }
    flow.sendWhatIsDue()
  }

  private deliverNextTurn(): void {
    this.awaitsTurn = true
    setImmediate(() => {
      this.awaitsTurn = false
      this.advance()
    })
  }

  private onCmEvent({ type, status }: NativeCmEvent): void {
    if (type === 'ESTABLISHED' || type === 'TIMEWAIT_EXIT') return
    this.hasCmEnded = type !== 'ADDR_CHANGE'
    if (type === 'DISCONNECTED') this.lose('the peer disconnected without a goodbye, as when its process ends')
    else if (type === 'DEVICE_REMOVAL') this.lose(`the device ${this.queues.device.attributes.name} was removed`)
    else if (type === 'ADDR_CHANGE') this.lose('its local address moved to another device')
    else this.lose(`the connection manager reported ${type} with status ${status}`)
  }

  private lose(why: string): void {
    if (this.ending !== undefined) return
    this.end(why)
    this.advance()
  }

  private disconnect(): void {
    try {
      verbs().disconnect(this.id.handle)
      this.hasDisconnected = true
    } catch {
      // It never connected, has disconnected already, or its device is gone.
    }
  }

  /**
   * Destroys the queue pair. Transfers fail only after that, when nothing can touch their memory. The news of an end may
   * have overtaken the last batches and the completion that tells its cause, which then count for more than `why`.
   */
  private end(why: string): void {
    if (this.ending !== undefined) return
    const { flow } = this
    this.disconnect()
    this.queues.destroyQueuePair()
    this.ending = this.explainEnd(why)
    const { peerMayNotKnow } = this
    flow.stop()
    this.queues.refillSharedReceives()
    this.memory.end(this.ending)
    if (peerMayNotKnow) this.id.retire()
    else this.id.close()
  }

  /** Whether only the connection manager's request, which the network can lose, tells the peer of the end. */
  private get peerMayNotKnow(): boolean {
    if (this.hasCmEnded || this.flow.hasPeerLeft || this.flow.hasGoodbyeCompleted) return false
    return this.hasDisconnected && !this.queues.device.isIwarp
  }

  private finish(error: RpcError): void {
    // Ending may have brought in more.
    this.flow.receiver.deliverAll(this)
    const { receiver } = this
    this.receiver = undefined
    this.bulk.close()
    this.queues.free()
    this.closed ??= Promise.resolve()
    this.onClosed?.()
    receiver?.onClose(error)
  }

  private explainEnd(why: string): RpcError {
    const { flow, failure, address } = this
    if (flow.violation !== undefined) return protocolError(flow.violation)
    if (flow.hasPeerLeft) return new RpcError('UNAVAILABLE', `The peer at ${address} closed the connection.`)
    return new RpcError(
      'UNAVAILABLE',
      `The connection to ${address} ended: ${failure?.isFlush === false ? failure.why : why}.`,
    )
  }
}
