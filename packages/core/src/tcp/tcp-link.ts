import type { PeerCertificate, TLSSocket } from 'node:tls'
import type { ByteView } from '../byte-view.js'
import { longestTimerMs } from '../deadlines.js'
import { messageOf, RpcError, toRpcError } from '../errors.js'
import type { Direction, Link, LinkGrant, LinkReceiver, LinkStats, RemoteKey, TransferRange } from '../link.js'
import type { Access, Extent } from '../memory/extent.js'
import { sendSegmentFrame } from '../segments.js'
import { clearTimeout, nextTick, setImmediate, setTimeout } from '../timers.js'
import { allEnded, keyOf } from '../transfer-ranges.js'
import { TurnBudget } from '../turn-budget.js'
import { type RecordListener, RecordReader } from './record-reader.js'
import { RecordWriter } from './record-writer.js'
import { maxBatchBytes, maxChunkBytes, RecordType } from './records.js'
import { maxOpenBytes, Requester } from './requester.js'
import { Responder } from './responder.js'
import { verifiedCertificate } from './socket-peer.js'
import type { SocketListener, SocketReader } from './socket-reader.js'

/** Below this, a copy into the open batch costs less than a system call. */
const leastRecordBytes = 16 * 1024
/** Below this, a copy costs less than a read of its own. */
const leastDirectBytes = 96 * 1024
/** After a long segment only this much is read, so that the next one is seen before its bytes are. */
const peekBytes = 4096

/** A link over a socket whose preambles have been exchanged. */
export class TcpLink implements Link, SocketListener, RecordListener {
  readonly transport = 'tcp'
  readonly maxFrameBytes = maxBatchBytes
  readonly chunkBytes = maxChunkBytes
  readonly chunksInFlight = maxOpenBytes / maxChunkBytes
  /** Only one that TLS has verified. */
  readonly certificate: PeerCertificate | undefined
  /** Which of a name's addresses was reached. */
  readonly remoteIp: string | undefined
  private readonly counts: LinkStats = { bytesSent: 0, bytesReceived: 0, sends: 0, creditStalls: 0, pinnedBytes: 0 }
  private readonly reader = new RecordReader(this)
  private readonly requester = new Requester(this.counts)
  private readonly responder = new Responder()
  private readonly budget = new TurnBudget()
  private readonly writer: RecordWriter
  private lastSegmentWasLong = false
  private receiver: LinkReceiver | undefined = undefined
  /** Set once the link has stopped; settles once its socket is gone. */
  private closed: Promise<void> | undefined = undefined

  constructor(
    private readonly input: SocketReader,
    readonly address: string,
  ) {
    const { socket } = input
    const sources = [this.responder, this.requester]
    this.writer = new RecordWriter(socket, sources, this.counts, () => this.receiver?.onWritable())
    this.remoteIp = socket.remoteAddress
    this.certificate = verifiedCertificate(socket as Partial<TLSSocket>)
  }

  start(receiver: LinkReceiver): void {
    if (this.closed !== undefined) return
    this.receiver = receiver
    nextTick(this.resume)
  }

  get sendMemory(): ByteView {
    return this.writer.memory
  }

  reserve(bytes: number): number {
    return this.writer.reserve(bytes)
  }

  commit(end: number): void {
    this.writer.commit(end)
  }

  flush(): void {
    this.writer.flush()
  }

  sendSegment(slot: number, bytes: Uint8Array): number {
    return bytes.length < leastRecordBytes ? sendSegmentFrame(this, slot, bytes) : this.writer.sendSegment(slot, bytes)
  }

  async grant(extent: Extent, access: Access): Promise<LinkGrant> {
    if (this.closed !== undefined) throw this.closedError()
    return this.responder.grants.add(extent, access)
  }

  grantMoved(): undefined {}

  mapMoved(): undefined {}

  transfer(direction: Direction, ranges: readonly TransferRange[]): Promise<void> {
    const type = RecordType[direction]
    return this.pumpFor(allEnded(ranges.map((range) => this.requester.enqueue(type, keyOf(range), range.extent))))
  }

  fetchAdd(at: RemoteKey, add: bigint): Promise<bigint> {
    return this.pumpFor(this.requester.enqueue(RecordType.fetchAdd, at, undefined, [add]))
  }

  compareSwap(at: RemoteKey, expected: bigint, next: bigint): Promise<bigint> {
    return this.pumpFor(this.requester.enqueue(RecordType.compareSwap, at, undefined, [expected, next]))
  }

  stats(): LinkStats {
    return { ...this.counts }
  }

  close(lingerMs: number): Promise<void> {
    if (this.closed !== undefined) return this.closed
    const { socket } = this.input
    this.writer.stop(true)
    const closed = this.stop(this.closedError())
    if (lingerMs > 0 && !socket.destroyed) {
      const timer = setTimeout(() => socket.destroy(), Math.min(lingerMs, longestTimerMs))
      socket.once('close', () => clearTimeout(timer)).end()
      // Read on until the peer closes too: closing over unread bytes sends a reset, which can overtake our last batch.
      this.input.attach({ onBytes() {}, onEnd() {} })
    } else {
      socket.destroy()
    }
    return closed
  }

  onBytes(memory: ByteView, start: number, end: number): void {
    try {
      const { budget } = this
      let at = start
      budget.startClock()
      while (at < end && !budget.isSpent) at = this.reader.read(memory, at, end)
      this.writer.pump()
      if (at === end && this.input.isLastOfTurn) budget.renew()
      if (!budget.isSpent || this.closed !== undefined) return
      this.input.detach(memory.bytes.subarray(at, end))
      setImmediate(this.resume)
    } catch (error) {
      this.fail(toRpcError(error, 'INTERNAL', `Cannot handle what ${this.address} sent`))
    }
  }

  onRecord(type: number, memory: ByteView, start: number, end: number): void {
    if (type === RecordType.batch) {
      this.counts.bytesReceived += end - start
      this.budget.chargeFrames(memory, start, end)
      this.receiver?.onBatch(memory, start, end)
      this.budget.chargeTime()
    } else if (type === RecordType.result) this.requester.onResult(memory, start, end)
    else if (type === RecordType.refusal) this.requester.onRefusal(memory.view.getUint8(start))
    else this.responder.onRequest(type, memory, start, end)
  }

  onSegment(slot: number, bytes: Uint8Array): void {
    this.counts.bytesReceived += bytes.length
    this.lastSegmentWasLong = bytes.length >= leastDirectBytes
    this.receiver?.onSegment(slot, bytes)
    this.budget.chargeTime()
  }

  nextRead(): Uint8Array | number | undefined {
    const { followsSegment, openSlot, missingBytes } = this.reader
    if (!followsSegment) return undefined
    const room = missingBytes >= leastDirectBytes ? this.receiver?.roomFor(openSlot) : undefined
    if (room !== undefined) return room.subarray(0, missingBytes)
    return this.lastSegmentWasLong ? missingBytes + peekBytes : undefined
  }

  onEnd(cause: Error | undefined): void {
    this.fail(
      cause === undefined
        ? new RpcError('UNAVAILABLE', `The peer at ${this.address} closed the connection.`)
        : new RpcError('UNAVAILABLE', `The connection to ${this.address} broke: ${messageOf(cause)}.`, { cause }),
    )
  }

  private readonly resume = (): void => {
    this.budget.renew()
    if (this.closed === undefined) this.input.attach(this)
  }

  private pumpFor<T>(outcome: Promise<T>): Promise<T> {
    this.writer.pump()
    return outcome
  }

  private fail(error: RpcError): void {
    if (this.closed !== undefined) return
    const { receiver } = this
    this.writer.stop(false)
    void this.stop(error)
    this.input.socket.destroy()
    receiver?.onClose(error)
  }

  private stop(error: RpcError): Promise<void> {
    const { socket } = this.input
    this.receiver = undefined
    this.reader.stop()
    this.responder.grants.clear()
    this.requester.fail(error)
    // Destroying a socket closes its descriptor at once.
    this.closed = socket.destroyed ? Promise.resolve() : new Promise((resolve) => socket.once('close', () => resolve()))
    return this.closed
  }

  private closedError(): RpcError {
    return new RpcError('UNAVAILABLE', `The connection to ${this.address} is closed.`)
  }
}
