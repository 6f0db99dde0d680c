import {
  type Access,
  type ByteView,
  clearTimeout,
  type Direction,
  type Extent,
  formatAddress,
  type Link,
  type LinkGrant,
  type LinkOptions,
  type LinkReceiver,
  type LinkStats,
  type Logger,
  longestTimerMs,
  type MaybePromise,
  messageOf,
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
import { describeBindFailure, describeCmEvent, describeCompletion } from './completion-errors.js'
import { BatchFlow } from './flow/batch-flow.js'
import type { Notice } from './flow/batch-format.js'
import type { BatchSender } from './flow/batch-sender.js'
import { DeviceMemory } from './memory/device-memory.js'
import { HeldFrames } from './paths/held-frames.js'
import { leastSpreadBytes, type PathSet } from './paths/path-set.js'
import type { Route } from './paths/routes.js'
import type { CompletionTarget } from './queues/completion-dispatcher.js'
import { LinkQueues } from './queues/link-queues.js'
import type { CmId } from './setup/cm-id.js'
import type { Greeting } from './setup/private-data.js'

/** A link over one RC queue pair: a connection's first path, or a further one. It is made before it connects. */
export class RdmaLink implements Link, CompletionTarget {
  readonly transport = 'rdma'
  readonly certificate = undefined
  readonly address: string
  readonly route: Route
  readonly memory: DeviceMemory
  receiver: LinkReceiver | undefined = undefined
  /** Set before `open` on a first path, if either host has several cards. */
  paths: PathSet | undefined = undefined
  onNotice: ((notice: Notice) => void) | undefined = undefined
  hasCompletions = false
  /** Told once, of the first batch that arrives or of the link's end before that. */
  onFirstReceive: ((error?: RpcError) => void) | undefined = undefined

  private readonly flow: BatchFlow
  private readonly sender: BatchSender
  private readonly bulk: Bulk
  private readonly counters: LinkStats = { bytesSent: 0, bytesReceived: 0, sends: 0, creditStalls: 0, pinnedBytes: 0 }
  /** Takes the frames in place of the sender, while segments are spread over several paths. */
  private held: HeldFrames | undefined = undefined
  private isOpen = false
  /** Until then, batches wait in their buffers, and the end of the link with them. */
  private isDelivering = false
  /** It has had its share of this turn of the event loop, and batches are left. */
  private awaitsTurn = false
  /** Of the first request that failed, unless that was only flushed and a later one was not. */
  private failure: { why: string; isFlush: boolean } | undefined = undefined
  /** The peer has misused a bounce buffer, so none of its later batches is delivered. */
  private isGarbled = false
  private hasCmEnded = false
  private ending: RpcError | undefined = undefined
  private closed: Promise<void> | undefined = undefined
  private onClosed: (() => void) | undefined = undefined

  /** Takes the id over, unless it rejects, as it does if the id is closed meanwhile. */
  static async create(
    id: CmId,
    settings: RdmaSettings,
    { poll, logger }: LinkOptions,
    isFurtherPath: boolean,
  ): Promise<RdmaLink> {
    const queues = await LinkQueues.create(id.handle, settings, poll, isFurtherPath)
    try {
      return new RdmaLink(id, queues, settings, logger)
    } catch (thrown) {
      queues.free()
      throw thrown
    }
  }

  private constructor(
    private readonly id: CmId,
    readonly queues: LinkQueues,
    settings: RdmaSettings,
    logger: Logger,
  ) {
    const { source, destination: { host = '', port = 0 } = {} } = verbs().queryId(id.handle)
    this.route = { device: queues.device.attributes.name, localAddress: source?.host ?? '', remoteAddress: host }
    this.address = formatAddress({ scheme: 'rdma', host, port })
    this.memory = new DeviceMemory(queues, settings.relaxedOrdering, this.counters, (why) => this.lose(why))
    this.flow = new BatchFlow(queues.forFlow, this.counters, {
      onRoom: () => this.advance(),
      onSendFailure: (thrown) => setImmediate(() => this.lose(`a batch could not be sent (${messageOf(thrown)})`)),
    })
    this.sender = this.flow.sender
    const medium = new RdmaBounceMedium(this.memory, {
      logger,
      giveWay: () => this.bulk.giveWay(),
      spreadWrite: (range) => this.spreadWrite(range),
    })
    this.bulk = new Bulk(this, medium, this.counters)
    this.memory.work.onFreeSlot = () => this.bulk.onRoom()
    queues.reportTo(this)
  }

  /**
   * Posts the receives, so the listener calls it before it accepts. Only from here on does the link end by itself: a
   * rejection flushes the queue pair too, but its event says why.
   */
  open(peer: Greeting, side: 'dialler' | 'listener'): void {
    if (this.ending !== undefined) throw this.ending
    this.flow.open(peer)
    this.flow.takesNotices = this.paths !== undefined || this.queues.isOptional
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
    return (this.held ?? this.sender).memory
  }

  reserve(bytes: number): number {
    return (this.held ?? this.sender).reserve(bytes)
  }

  commit(end: number): void {
    ;(this.held ?? this.sender).commit(end)
  }

  flush(): void {
    ;(this.held ?? this.sender).flush()
  }

  sendNotice(notice: Notice): void {
    this.flow.sendNotice(notice)
  }

  sendSegment(slot: number, bytes: Uint8Array): number {
    if (this.paths?.hasFurtherPaths && bytes.length >= leastSpreadBytes && this.closed === undefined) {
      this.held ??= new HeldFrames(this.sender, this.maxFrameBytes)
    }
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
    return (this.paths ?? this.memory).chunksInFlight
  }

  async grant(extent: Extent, access: Access): Promise<LinkGrant> {
    const grant = await this.memory.grant(extent, access)
    const { addr, rkey, withdraw } = this.paths?.share(grant, extent, access) ?? grant
    // A closing link is about to end all access. Force before that would fail the queue pair under its last batches.
    const withdrawInTurn = (peerStopped: boolean): MaybePromise =>
      peerStopped || this.closed === undefined ? withdraw(peerStopped) : this.closed.then(() => withdraw(false))
    return { addr, rkey, withdraw: withdrawInTurn }
  }

  grantMoved(): undefined {}

  mapMoved(): undefined {}

  transfer(direction: Direction, ranges: readonly TransferRange[], transferBytes: number): Promise<void> {
    return this.paths?.transfer(direction, ranges, transferBytes) ?? this.memory.transfer(direction, ranges)
  }

  fetchAdd(at: RemoteKey, add: bigint): Promise<bigint> {
    const addTo = (): Promise<bigint> => this.memory.atomic(Operation.fetchAdd, at, add, 0n)
    return this.paths?.atomic(at, addTo) ?? addTo()
  }

  compareSwap(at: RemoteKey, expected: bigint, next: bigint): Promise<bigint> {
    const swap = (): Promise<bigint> => this.memory.atomic(Operation.compareSwap, at, expected, next)
    return this.paths?.atomic(at, swap) ?? swap()
  }

  stats(): LinkStats {
    const own = { ...this.counters, pinnedBytes: this.queues.pinnedBytes + this.memory.pinnedBytes }
    return this.paths?.addStats(own) ?? own
  }

  get isEnding(): boolean {
    return this.closed !== undefined || this.ending !== undefined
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
      this.held?.close()
      if (this.held === undefined) this.flow.leave()
      else this.advanceHeld(this.held)
    })
    return this.closed
  }

  /** Frees everything now, without a goodbye. */
  abandon(): void {
    this.receiver = undefined
    this.onFirstReceive = undefined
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

  private spreadWrite(range: TransferRange): Promise<void> | undefined {
    const { paths, held } = this
    paths?.want()
    if (paths === undefined || held === undefined) return undefined
    const release = held.hold()
    const fail = (thrown: unknown): void => this.lose(`a write failed (${messageOf(thrown)})`)
    return paths.spread('write', [range]).then(() => {
      release()
      this.advance()
    }, fail)
  }

  /** Does all that the completions so far allow. It is the only caller of the receiver. */
  private advance(): void {
    const { flow, onFirstReceive } = this
    if (flow.violation !== undefined) this.end('it broke the protocol')
    if (onFirstReceive !== undefined && (flow.hasHeardPeer || this.ending !== undefined)) {
      this.onFirstReceive = undefined
      onFirstReceive(flow.hasHeardPeer ? undefined : this.ending)
    }
    // Notices go before frames, since the frames may be waiting for the end of a path.
    if (flow.takesNotices) flow.exchangeNotices(this.onNotice)
    if (!this.isDelivering) return
    if (!this.awaitsTurn && flow.receiver.deliverTurn(this)) this.deliverNextTurn()
    // On iWARP a completion does not mean that the peer has the data, so there it is the peer that disconnects.
    if (flow.hasPeerLeft || (flow.hasGoodbyeCompleted && !this.queues.device.isIwarp)) this.end('it was closed')
    if (this.ending !== undefined) {
      this.finish(this.ending)
      return
    }
    flow.sendOverdueBatch()
    const hadRoom = this.sender.takeWritable()
    if ((this.held !== undefined && this.advanceHeld(this.held)) || hadRoom) {
      this.bulk.onRoom()
      this.receiver?.onWritable()
    }
    flow.sendWhatIsDue()
  }

  /** Sends what no write holds back any more. Returns whether a writer that found no room has some now. */
  private advanceHeld(held: HeldFrames): boolean {
    held.flush()
    if (held.isEmpty) this.held = undefined
    if (held.isEmpty && this.closed !== undefined) this.flow.leave()
    return held.takeWritable()
  }

  private deliverNextTurn(): void {
    this.awaitsTurn = true
    setImmediate(() => {
      this.awaitsTurn = false
      this.advance()
    })
  }

  private onCmEvent(event: NativeCmEvent): void {
    if (event.type === 'ESTABLISHED' || event.type === 'TIMEWAIT_EXIT') return
    this.hasCmEnded = event.type !== 'ADDR_CHANGE'
    this.lose(describeCmEvent(event, this.route.device))
  }

  private lose(why: string): void {
    if (this.ending !== undefined) return
    this.end(why)
    this.advance()
  }

  /**
   * Destroys the queue pair. Transfers fail only after that, when nothing can touch their memory. The news of an end may
   * have overtaken the last batches and the completion that tells its cause, which then count for more than `why`.
   */
  private end(why: string): void {
    if (this.ending !== undefined) return
    const { flow } = this
    const hasDisconnected = this.id.disconnect()
    this.queues.destroyQueuePair()
    this.ending = this.explainEnd(why)
    const saidGoodbye = flow.hasPeerLeft || flow.hasGoodbyeCompleted
    flow.stop()
    this.held = undefined
    this.paths?.end(saidGoodbye)
    this.queues.refillSharedReceives()
    this.memory.end(this.ending)
    // Only the connection manager's request, which the network can lose, may be left to tell the peer.
    if (hasDisconnected && !saidGoodbye && !this.hasCmEnded && !this.queues.device.isIwarp) this.id.retire()
    else this.id.close()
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
