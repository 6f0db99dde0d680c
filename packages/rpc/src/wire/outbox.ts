import {
  type ByteView,
  type FrameBatchSender,
  FrameType,
  formatBytes,
  frameHeaderBytes,
  RpcError,
  writeFrameHeader,
} from '@rdma-rpc/core'
import { totalBytes } from '../encoding/binary.js'
import type { Encoding, MessageSink } from '../encoding/encoding.js'
import { Backlog } from './backlog.js'
import { type Encoded, type FixedBody, foreignRegion, noBody, type Referable, scratch } from './encoded.js'
import { Message } from './message.js'

/** Answers that may pile up past the byte limit before the peer counts as one that sends but never reads. */
const maxExcessMessages = 1 << 18

export interface OutboxOwner {
  /** The backlog has emptied. */
  noteProgress(): void
  abort(error: RpcError): void
}

/** Everything that a connection sends. A message is encoded straight into the link whenever it can go at once. */
export class Outbox implements MessageSink {
  memory: ByteView
  /** The smaller of both ends' limits, once the handshake has told the peer's. */
  maxMessageBytes = 0
  maxDepth = 0
  /** The length of the body that `send` encoded last. */
  lastBytes = 0
  /** What waits in send windows, and counts as unsent too. */
  parkedBytes = 0

  private readonly backlog: Backlog
  private readonly maxBodyBytes: number
  /** Whether a new frame may go straight into the link. */
  private direct = true
  private state: 'open' | 'full' | 'closed' = 'open'
  private excessMessages = 0
  private corked = false
  private tickScheduled = false
  private turnScheduled = false
  /** Where the encoding put the body: in the link from `start` (if not -1) to `end`, else in `parts`. */
  private start = -1
  private end = 0
  private parts = noBody.parts

  constructor(
    private readonly link: FrameBatchSender,
    private readonly owner: OutboxOwner,
    private readonly maxQueuedBytes: number,
  ) {
    this.backlog = new Backlog(link)
    this.maxBodyBytes = link.maxFrameBytes - frameHeaderBytes
    this.memory = scratch.memory
  }

  get isEmpty(): boolean {
    return this.backlog.isEmpty && this.parkedBytes === 0
  }

  get isOverLimit(): boolean {
    return this.backlog.heldBytes + this.parkedBytes >= this.maxQueuedBytes
  }

  overLimit(): RpcError {
    return new RpcError(
      'RESOURCE_EXHAUSTED',
      `The connection holds ${formatBytes(this.maxQueuedBytes)} that the peer has not taken yet. Await calls before making more, or raise maxQueuedBytes.`,
    )
  }

  /** Encodes a user's value. Returns the message if it has to wait. The caller chooses when to flush. */
  send(type: number, methodId: number, callId: number, encoding: Encoding, value: unknown): Message | undefined {
    // The header comes afterwards: encoding can run a getter that makes a call of its own.
    encoding.encode(value, this)
    const { start, end } = this
    if (start < 0) return this.sendParts(type, methodId, callId)
    this.lastBytes = end - start
    if (end - start > this.maxMessageBytes || this.backlog.holdsUp(type, callId)) {
      this.parts = [Buffer.from(this.memory.bytes.subarray(start, end))]
      return this.sendParts(type, methodId, callId)
    }
    writeFrameHeader(this.memory.view, start - frameHeaderBytes, end - start, type, 0, methodId, callId)
    this.link.commit(end)
    return undefined
  }

  /** Throws unless a user's captured value may travel on this connection. */
  check(body: Encoded): void {
    if (body.home !== undefined && body.home !== this.owner) throw foreignRegion()
    if (body.byteLength <= this.maxMessageBytes) return
    throw new RpcError(
      'RESOURCE_EXHAUSTED',
      `A message of ${formatBytes(body.byteLength)} is over the limit of ${formatBytes(this.maxMessageBytes)}. Raise maxMessageBytes on both ends, or send it as a stream.`,
    )
  }

  /** Returns the message if it has to wait. It never settles before the caller has returned. */
  post(type: number, callId: number, body = noBody, flags = 0, methodId = 0): Message | undefined {
    return this.postMessage(new Message(type, flags, methodId, callId, body), body)
  }

  postMessage(message: Message, body: Encoded): Message | undefined {
    const { type, callId, byteLength } = message
    const canGo = byteLength === totalBytes(body.parts) && !this.backlog.holdsUp(type, callId)
    const start = canGo ? this.reserveInLink(byteLength) : -1
    if (start < 0) return this.enqueue(message)
    const { view, bytes } = this.link.sendMemory
    message.copyInto(bytes, start, byteLength)
    writeFrameHeader(view, start - frameHeaderBytes, byteLength, type, message.flags, message.methodId, callId)
    this.link.commit(start + byteLength)
    this.flushSoon()
    return undefined
  }

  /** Writes a frame that belongs to no call. The caller chooses when to flush. */
  postFixed<Value>(type: number, id: number, body: FixedBody<Value>, value: Value): void {
    const { byteLength } = body
    const start = this.reserve(byteLength)
    const { view } = this.memory
    body.write(view, start, value)
    if (this.start < 0) {
      this.post(type, id, { parts: [scratch.take(start + byteLength)], byteLength, home: undefined })
      return
    }
    writeFrameHeader(view, start - frameHeaderBytes, byteLength, type, 0, 0, id)
    this.link.commit(start + byteLength)
  }

  /** Sends an empty frame that belongs to no call, and that someone waits for. */
  signal(type: number, id: number): void {
    const start = this.reserveInLink(0)
    if (start < 0) {
      this.post(type, id)
      return
    }
    writeFrameHeader(this.link.sendMemory.view, start - frameHeaderBytes, 0, type, 0, 0, id)
    this.link.commit(start)
    this.flushNow()
  }

  /** For a frame that has nothing to wait for. */
  flushNow(): void {
    if (!this.corked) this.link.flush()
  }

  /** Lets the frames of this tick share a batch. */
  flushSoon(): void {
    if (!this.corked) this.scheduleTick()
  }

  /** The first frame of a tick leaves at once, and the rest together. */
  flushFirst(): void {
    if (this.corked || this.tickScheduled) return
    this.link.flush()
    this.scheduleTick()
  }

  /** The answers to one received batch leave as one. */
  cork(): void {
    this.corked = true
  }

  uncork(): void {
    this.corked = false
    this.link.flush()
  }

  onWritable(): void {
    if (this.state === 'full') this.state = 'open'
    this.pump()
  }

  /** The farewell passes the backlog, and is left out if the link has no room for it. */
  close(error: RpcError, farewell: Encoded | undefined): void {
    this.direct = true
    if (farewell !== undefined) this.post(FrameType.goodbye, 0, farewell)
    this.state = 'closed'
    this.direct = false
    this.backlog.discard(error)
  }

  reserve(bytes: number): number {
    const start = this.reserveInLink(bytes)
    this.start = start
    if (start >= 0) {
      this.memory = this.link.sendMemory
      return start
    }
    const at = scratch.reserve(bytes)
    this.memory = scratch.memory
    return at
  }

  commit(end: number): void {
    this.end = end
    if (this.start >= 0) return
    this.parts = [scratch.take(end)]
    this.memory = scratch.memory
  }

  commitParts(parts: Uint8Array[]): void {
    this.start = -1
    this.parts = parts
  }

  referTo(region: object): Uint8Array {
    if ((region as Referable).home !== this.owner) throw foreignRegion()
    return (region as Referable).reference()
  }

  private sendParts(type: number, methodId: number, callId: number): Message | undefined {
    const body = { parts: this.parts, byteLength: totalBytes(this.parts), home: undefined }
    this.parts = noBody.parts
    this.lastBytes = body.byteLength
    this.check(body)
    return this.post(type, callId, body, 0, methodId)
  }

  /** Returns the offset of the body, after the room for its header, or -1. */
  private reserveInLink(bytes: number): number {
    if (!this.direct || bytes > this.maxBodyBytes) return -1
    const at = this.link.reserve(frameHeaderBytes + bytes)
    if (at >= 0) return at + frameHeaderBytes
    this.state = 'full'
    this.direct = false
    return -1
  }

  private enqueue(message: Message): Message | undefined {
    if (this.state === 'closed') return undefined
    this.direct = false
    this.backlog.add(message)
    if (!this.isOverLimit) this.excessMessages = 0
    else if (message.type !== FrameType.item) this.excessMessages++
    if (this.state === 'open' || this.excessMessages > maxExcessMessages) this.scheduleTick()
    return message
  }

  private scheduleTick(): void {
    if (this.tickScheduled) return
    this.tickScheduled = true
    process.nextTick(Outbox.onTick, this)
  }

  private static onTick(outbox: Outbox): void {
    outbox.tickScheduled = false
    if (outbox.excessMessages > maxExcessMessages) {
      outbox.owner.abort(new RpcError('RESOURCE_EXHAUSTED', 'The peer keeps sending, but does not read the answers.'))
    } else if (outbox.direct || (outbox.turnScheduled && !outbox.backlog.hasArrivals)) outbox.link.flush()
    else outbox.pump()
  }

  private pump(): void {
    if (this.state !== 'open') return
    // A settled message can lead to the next, which must wait until the backlog is between two frames.
    this.direct = false
    const outcome = this.backlog.write()
    if (this.state !== 'open') return
    this.link.flush()
    if (outcome === 'full') this.state = 'full'
    else this.direct = !this.backlog.hasArrivals
    if (outcome === 'empty') this.owner.noteProgress()
    if (outcome !== 'later' || this.turnScheduled) return
    this.turnScheduled = true
    setImmediate(() => {
      this.turnScheduled = false
      this.pump()
    })
  }
}
