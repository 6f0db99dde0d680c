import {
  ByteView,
  clearTimeout,
  type Direction,
  type Extent,
  type ForeignMemory,
  type Link,
  type LinkGrant,
  type LinkReceiver,
  type LinkStats,
  type MaybePromise,
  type PollMode,
  protocolError,
  type RemoteKey,
  RpcError,
  setImmediate,
  setTimeout,
  type TransferRange,
  toRpcError,
} from '@rdma-rpc/core'
import { Bulk } from '../bulk/bulk.js'
import type { MemfdSlab } from '../memory/memfd-slab.js'
import { bindings } from './bindings.js'
import { ShmBounceMedium } from './bounce-medium.js'
import type { ControlSocket, PacketReceiver } from './control-socket.js'
import { KeptBlocks } from './kept-blocks.js'
import { PeerMemory } from './peer-memory.js'
import { maxBatchBytes, outgoingRingOffset, type Packet, ringBytes } from './protocol.js'
import { SharedPools } from './shared-pools.js'

/**
 * A batch is sent without a `flush` at these sizes, so that the peer works on it while the next is written. After a
 * `flush` the peer may have nothing to do, so the first is short, and each has twice the frames of the last.
 */
const framesInFirstBatch = 4
const framesPerBatch = 16
const bytesPerBatch = 16 * 1024
/** How long a closed link keeps the process alive for a peer that still holds grants. */
const maxKeepAliveMs = 5000

/** These two are read as soon as the addon has written them, so all links of a thread share them. */
let sharedInbox: ByteView | undefined
const window = new Uint32Array(2)

export class ShmLink implements Link, PacketReceiver {
  readonly transport = 'shm'
  readonly certificate = undefined
  readonly maxFrameBytes = maxBatchBytes
  readonly sendMemory: ByteView
  readonly chunkBytes = 2 ** 20
  readonly chunksInFlight = 2
  receiver: LinkReceiver | undefined = undefined

  private readonly native = bindings()
  /** Cached, because V8 looks the addon's many functions up in a hash table. */
  private readonly publish = this.native.channelPublish
  private readonly inbox: ByteView
  private readonly incomingRing: ByteView
  private readonly grants: SharedPools
  private readonly kept: KeptBlocks
  private readonly peerMemory: PeerMemory
  private readonly channel: number
  /** The open batch is from `batchStart` to `cursor`, and may grow to `limit`. */
  private batchStart = 0
  private cursor = 0
  private limit = 0
  private frames = 0
  private maxFrames = framesInFirstBatch
  private readonly counters: LinkStats = { bytesSent: 0, bytesReceived: 0, sends: 0, creditStalls: 0, pinnedBytes: 0 }
  /** Created at the link's first large message. */
  private bulk: Bulk | undefined = undefined
  /** Why the link ended by itself. Nothing is sent after that, but the ring may hold batches to deliver. */
  private failure: RpcError | undefined = undefined
  private sending = true
  private closing: Promise<void> | undefined = undefined
  private onSettled: (() => void) | undefined = undefined

  constructor(
    readonly address: string,
    private readonly socket: ControlSocket,
    /** The link closes this memory. */
    private readonly memory: MemfdSlab,
    { isListener, poll }: { isListener: boolean; poll: PollMode },
  ) {
    this.inbox = sharedInbox ??= new ByteView(Buffer.allocUnsafeSlow(maxBatchBytes))
    this.sendMemory = new ByteView(memory.bytes(outgoingRingOffset(isListener), ringBytes))
    this.incomingRing = new ByteView(memory.bytes(outgoingRingOffset(!isListener), ringBytes))
    this.grants = new SharedPools(socket, () => this.continueClosing())
    this.kept = new KeptBlocks(socket)
    this.peerMemory = new PeerMemory(socket, this.counters, this.kept)
    this.channel = this.native.channelOpen(socket.handle, memory.mapping, isListener, poll, window, this.inbox.bytes)
    this.openBatch()
    socket.receiver = this
  }

  get needsSocket(): boolean {
    return !this.kept.isEmpty
  }

  start(receiver: LinkReceiver): void {
    if (this.closing !== undefined) return
    this.receiver = receiver
    if (this.failure !== undefined) {
      setImmediate(() => this.drain(ringBytes))
      return
    }
    this.native.channelStart(
      this.channel,
      (length, offset) => (offset === undefined ? this.deliver(length) : this.read(this.incomingRing, offset, length)),
      () => this.onWritable(),
      () => this.onFault(protocolError('it corrupted the ring in shared memory')),
    )
  }

  reserve(bytes: number): number {
    return this.cursor + bytes <= this.limit ? this.cursor : this.makeRoom(bytes)
  }

  commit(end: number): void {
    this.cursor = end
    if (++this.frames < this.maxFrames && end - this.batchStart < bytesPerBatch) return
    this.maxFrames = Math.min(2 * this.maxFrames, framesPerBatch)
    this.sendBatch()
  }

  flush(): void {
    this.maxFrames = framesInFirstBatch
    this.sendBatch()
  }

  sendSegment(slot: number, bytes: Uint8Array): number {
    return this.openBulk().sender.send(slot, bytes)
  }

  /** Decoders get a copy that the peer cannot change. Segments are only ever copied, and need none. */
  deliverFrames(memory: ByteView, start: number, end: number): void {
    if (memory === this.inbox) this.receiver?.onBatch(memory, start, end)
    else this.receiver?.onBatch(this.inbox, 0, memory.bytes.copy(this.inbox.bytes, 0, start, end))
  }

  grant(extent: Extent): LinkGrant | Promise<LinkGrant> {
    return this.grants.grant(extent, false)
  }

  grantMoved(extent: Extent): LinkGrant | Promise<LinkGrant> {
    return this.grants.grant(extent, true)
  }

  mapMoved(key: RemoteKey, byteLength: number, onRelease: () => void): ForeignMemory {
    return this.peerMemory.keep(key, byteLength, onRelease)
  }

  transfer(direction: Direction, ranges: readonly TransferRange[], transferBytes: number): MaybePromise {
    return this.peerMemory.transfer(direction, ranges, transferBytes)
  }

  fetchAdd(at: RemoteKey, add: bigint): Promise<bigint> {
    return this.peerMemory.atomic(at, (mapping) => this.native.mappingFetchAdd(mapping, at.addr, add))
  }

  compareSwap(at: RemoteKey, expected: bigint, next: bigint): Promise<bigint> {
    return this.peerMemory.atomic(at, (mapping) => this.native.mappingCompareSwap(mapping, at.addr, expected, next))
  }

  stats(): LinkStats {
    return { ...this.counters }
  }

  /** What is committed needs no lingering: it stays in the peer's own mapping of the ring. */
  close(lingerMs: number): Promise<void> {
    if (this.closing !== undefined) return this.closing
    this.flush()
    this.receiver = undefined
    this.bulk?.close()
    this.stopSending(this.failure ?? new RpcError('UNAVAILABLE', `The connection to ${this.address} is closed.`))
    this.native.channelClose(this.channel)
    void this.memory.close()
    this.closing = this.closeSocket(lingerMs)
    return this.closing
  }

  onPacket(packet: Packet): void {
    const { kind } = packet
    if (kind === 'pool' || kind === 'movedPool') this.peerMemory.add(packet.id, packet.byteLength, kind === 'movedPool')
    else if (kind === 'poolClosed') this.peerMemory.remove(packet.id)
    else if (kind === 'kept') this.grants.countKept(packet.id, packet.offset, 1)
    else if (kind === 'returned') this.grants.countKept(packet.id, packet.offset, -1)
    else if (kind === 'leaving') {
      this.onFault(this.peerClosed())
      this.grants.onPeerLeaving()
    } else throw protocolError(`it sent a ${kind} on an open link`)
  }

  onFault(error: RpcError): void {
    if (!this.sending) return
    this.failure = error
    this.stopSending(error)
    this.native.channelStopPolling(this.channel)
    if (this.receiver !== undefined) setImmediate(() => this.drain(ringBytes))
  }

  onEnd(): void {
    this.onFault(this.peerClosed())
    this.grants.onPeerEnd()
  }

  private peerClosed(): RpcError {
    return new RpcError('UNAVAILABLE', `The peer at ${this.address} closed the connection, or its process ended.`)
  }

  private openBulk(): Bulk {
    this.bulk ??= new Bulk(this, new ShmBounceMedium(this.peerMemory), this.counters)
    return this.bulk
  }

  private onWritable(): void {
    this.bulk?.onRoom()
    this.receiver?.onWritable()
  }

  /** For a batch that the addon has copied into the inbox. */
  private deliver(length: number): void {
    if (this.bulk !== undefined) this.read(this.inbox, 0, length)
    else {
      this.counters.bytesReceived += length
      this.receiver?.onBatch(this.inbox, 0, length)
    }
  }

  private read(memory: ByteView, start: number, length: number): void {
    const { receiver } = this
    if (receiver === undefined) return
    this.counters.bytesReceived += length
    try {
      this.openBulk().read(memory, start, start + length)
    } catch (thrown) {
      void this.close(0)
      receiver.onClose(toRpcError(thrown, 'INTERNAL', `Cannot handle what ${this.address} sent`))
    }
  }

  /**
   * Delivers what the peer left in the ring, a batch for each turn of the event loop, and then the failure.
   * `bytesLeft` ends it for a peer that goes on writing.
   */
  private drain(bytesLeft: number): void {
    const { receiver } = this
    if (receiver === undefined) return
    const length = bytesLeft > 0 ? this.native.channelTake(this.channel) : 0
    if (length > 0) {
      setImmediate(() => this.drain(bytesLeft - length))
      this.deliver(length)
    } else {
      void this.close(0)
      receiver.onClose(this.failure as RpcError)
    }
  }

  private sendBatch(): void {
    if (this.cursor === this.batchStart || !this.sending) return
    this.publish(this.channel, this.cursor)
    this.counters.bytesSent += this.cursor - this.batchStart
    this.counters.sends++
    this.openBatch()
  }

  private openBatch(): void {
    this.batchStart = this.cursor = window[0] as number
    this.limit = window[1] as number
    this.frames = 0
  }

  private makeRoom(bytes: number): number {
    if (!this.sending) return -1
    this.sendBatch()
    const hasRoom = this.native.channelMakeRoom(this.channel, bytes)
    this.openBatch()
    if (hasRoom) return this.cursor
    this.counters.creditStalls++
    return -1
  }

  private stopSending(error: RpcError): void {
    this.sending = false
    this.limit = -1
    this.grants.stop(error)
    this.peerMemory.stop(error)
  }

  /** Only the socket's end can tell that a peer with grants has stopped, so it stays open for as long as they do. */
  private closeSocket(lingerMs: number): Promise<void> {
    return new Promise((resolve) => {
      const linger = setTimeout(resolve, Math.min(lingerMs, maxKeepAliveMs))
      const keepAlive = setTimeout(() => this.socket.unref(), maxKeepAliveMs)
      this.onSettled = () => {
        clearTimeout(linger)
        clearTimeout(keepAlive)
        this.socket.unref()
        resolve()
      }
      const shutDown = (): void => {
        this.socket.shutdown()
        this.continueClosing()
      }
      if (this.kept.isEmpty) shutDown()
      else {
        this.kept.leave(shutDown)
        this.continueClosing()
      }
    })
  }

  /** Blocks that have changed hands keep the socket open, but neither `close` nor the process waits for them. */
  private continueClosing(): void {
    if (this.onSettled === undefined || !this.grants.isSettled) return
    this.onSettled()
    if (this.grants.isEmpty && this.kept.isEmpty) this.socket.close()
  }
}
