import {
  type Access,
  type ByteView,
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
  type RdmaSettings,
  type RemoteKey,
  RpcError,
} from '@rdma-rpc/core'
import { type NativeCmEvent, Operation, statusName, verbs } from '../verbs/base/bindings.js'
import { BatchFlow } from './batch-flow.js'
import { Buffers } from './buffers.js'
import { describeCompletion } from './completion-errors.js'
import { DeviceMemory } from './memory/device-memory.js'
import { Queues, recordWords } from './queues.js'
import type { CmId } from './setup/cm-id.js'
import type { Greeting } from './setup/private-data.js'

/** A link over one RC queue pair. The dialler and the listener make it before they connect or accept. */
export class RdmaLink implements Link {
  readonly transport = 'rdma'
  readonly certificate = undefined
  readonly address: string
  readonly sendMemory: ByteView
  readonly queues: Queues
  receiver: LinkReceiver | undefined
  /** Told once, of the first batch that arrives or of the link's end before that. */
  onFirstSign: ((error?: RpcError) => void) | undefined

  private readonly flow: BatchFlow
  private readonly memory: DeviceMemory
  private readonly counters: LinkStats = { bytesSent: 0, bytesReceived: 0, sends: 0, creditStalls: 0, pinnedBytes: 0 }
  /** Until then, batches wait in their buffers, and the end of the link with them. */
  private isDelivering = false
  /** Of the first request that failed, unless that was only flushed and a later one was not. */
  private failure: { why: string; isFlush: boolean } | undefined
  private hasDisconnected = false
  private hasCmEnded = false
  private ending: RpcError | undefined
  private closed: Promise<void> | undefined
  private onClosed: (() => void) | undefined

  /** Takes the id over, unless it rejects, as it does if the id is closed meanwhile. */
  static async create(id: CmId, settings: RdmaSettings, poll: PollMode): Promise<RdmaLink> {
    const buffers = await Buffers.create(id.handle, settings)
    try {
      return new RdmaLink(id, buffers, settings, poll)
    } catch (thrown) {
      buffers.free()
      throw thrown
    }
  }

  private constructor(
    private readonly id: CmId,
    private readonly buffers: Buffers,
    settings: RdmaSettings,
    poll: PollMode,
  ) {
    const { host = '', port = 0 } = verbs().queryId(id.handle).destination ?? {}
    this.address = formatAddress({ scheme: 'rdma', host, port })
    this.queues = new Queues(id.handle, buffers, settings, poll)
    const { memory, layout } = buffers
    this.sendMemory = memory
    this.flow = new BatchFlow(this.queues.pump, memory, layout, this.counters, (thrown) => {
      setImmediate(() => this.lose(`a batch could not be sent (${messageOf(thrown)})`))
    })
    this.memory = new DeviceMemory(buffers, this.queues, this.counters)
  }

  get greeting(): Greeting {
    const { layout, device } = this.buffers
    const atomicDepth = device.attributes.atomics ? this.queues.responderResources : 0
    return { queueDepth: layout.depth, bufferBytes: layout.bufferBytes, atomicDepth }
  }

  /** Only from here on does the link end by itself: a rejection flushes the receives too, but its event says why. */
  open(peer: Greeting, side: 'dialler' | 'listener'): void {
    this.id.onEvent = (event) => this.onCmEvent(event)
    this.queues.onRecords = (count) => this.onRecords(count)
    this.queues.onFailure = (why) => this.lose(why)
    this.flow.open(peer)
    this.memory.peerHasAtomics = peer.atomicDepth > 0
    if (side === 'dialler') this.flow.sayHello()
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
    return this.flow.maxFrameBytes
  }

  reserve(bytes: number): number {
    return this.flow.reserve(bytes)
  }

  commit(end: number): void {
    this.flow.commit(end)
  }

  flush(): void {
    this.flow.flush()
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

  read(from: RemoteKey, into: Extent): Promise<void> {
    return this.memory.read(from, into)
  }

  write(to: RemoteKey, from: Extent): Promise<void> {
    return this.memory.write(to, from)
  }

  fetchAdd(at: RemoteKey, add: bigint): Promise<bigint> {
    return this.memory.fetchAdd(at, add)
  }

  compareSwap(at: RemoteKey, expected: bigint, next: bigint): Promise<bigint> {
    return this.memory.compareSwap(at, expected, next)
  }

  stats(): LinkStats {
    return { ...this.counters, pinnedBytes: this.buffers.pinnedBytes + this.memory.pinnedBytes }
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
    this.end(this.lost('it was closed'))
    this.advance()
  }

  private onRecords(count: number): void {
    this.takeRecords(count)
    if (this.failure === undefined) {
      this.advance()
      return
    }
    // A flush only says that the queue pair failed. An async event, or a completion behind it, may say why.
    this.buffers.device.handleEvents()
    this.lose(this.failure.why)
  }

  private takeRecords(count: number): void {
    const { records } = this.queues
    for (let at = 0; at < count * recordWords; at += recordWords) {
      const operation = records[at] as number
      const status = records[at + 1] as number
      const id = records[at + 2] as number
      const value = records[at + 3] as number
      if (status !== 0) this.onFailedRequest(operation, id, status, value)
      else if (operation === Operation.receive) this.flow.onReceived(value)
      else if (operation === Operation.send) this.flow.onSent(id)
      else this.memory.work.onCompleted(id)
    }
  }

  private onFailedRequest(operation: number, id: number, status: number, vendorError: number): void {
    if (operation > Operation.receive) this.memory.work.onFailed(id, status, vendorError)
    if (this.failure?.isFlush === false) return
    this.failure = { why: describeCompletion(status, vendorError), isFlush: statusName(status) === 'WR_FLUSH_ERR' }
  }

  /** Does all that the completions so far allow. It is the only caller of the receiver. */
  private advance(): void {
    const { flow, onFirstSign } = this
    if (onFirstSign !== undefined) {
      this.onFirstSign = undefined
      onFirstSign(flow.hasArrivals ? undefined : this.ending)
    }
    if (!this.isDelivering) return
    const violation = flow.deliver(this)
    if (violation !== undefined || flow.hasPeerLeft) {
      const error = violation ?? new RpcError('UNAVAILABLE', `The peer at ${this.address} closed the connection.`)
      this.end(error)
      this.ending = error
    } else if (flow.hasGoodbyeCompleted && this.buffers.device.attributes.transport !== 'iwarp') {
      // On iWARP a completion does not mean that the peer has the data, so there it is the peer that disconnects.
      this.end(this.lost('it was closed'))
    }
    if (this.ending !== undefined) {
      this.finish(this.ending)
      return
    }
    if (flow.takeWritable()) this.receiver?.onWritable()
    flow.sendWhatIsDue()
  }

  private onCmEvent({ type, status }: NativeCmEvent): void {
    if (type === 'ESTABLISHED' || type === 'TIMEWAIT_EXIT') return
    this.hasCmEnded = type !== 'ADDR_CHANGE'
    if (type === 'DISCONNECTED') this.lose('the peer disconnected without a goodbye, as when its process ends')
    else if (type === 'DEVICE_REMOVAL') this.lose(`the device ${this.buffers.device.attributes.name} was removed`)
    else if (type === 'ADDR_CHANGE') this.lose('its local address moved to another device')
    else this.lose(`the connection manager reported ${type} with status ${status}`)
  }

  /** The news of an end may have overtaken the last batches, and the completion that tells its cause. */
  private lose(why: string): void {
    if (this.ending !== undefined) return
    this.disconnect()
    // No more can be waiting than the queue has entries, and a failed queue reports its failure for ever.
    for (let left = this.queues.completionEntries; left > 0; ) {
      const count = this.queues.pump.drain()
      if (count === 0) break
      this.takeRecords(count)
      left -= count
    }
    this.end(this.lost(this.failure?.isFlush === false ? this.failure.why : why))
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

  /** Frees what the link has on the device. Transfers fail only after that, when nothing can touch their memory. */
  private end(error: RpcError): void {
    if (this.ending !== undefined) return
    this.ending = error
    this.disconnect()
    const { peerMayNotKnow } = this
    this.flow.stop()
    this.queues.destroy()
    this.memory.end(error)
    this.buffers.unpin()
    if (peerMayNotKnow) this.id.retire()
    else this.id.close()
  }

  /** Whether only the connection manager's request, which the network can lose, tells the peer of the end. */
  private get peerMayNotKnow(): boolean {
    if (this.hasCmEnded || this.flow.hasPeerLeft || this.flow.hasGoodbyeCompleted) return false
    return this.hasDisconnected && this.buffers.device.attributes.transport !== 'iwarp'
  }

  private finish(error: RpcError): void {
    const { receiver } = this
    this.receiver = undefined
    this.flow.discardArrivals()
    this.buffers.free()
    this.closed ??= Promise.resolve()
    this.onClosed?.()
    receiver?.onClose(error)
  }

  private lost(why: string): RpcError {
    return new RpcError('UNAVAILABLE', `The connection to ${this.address} ended: ${why}.`)
  }
}
