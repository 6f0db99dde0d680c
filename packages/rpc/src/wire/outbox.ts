import {
  type ByteView,
  FrameFlag,
  FrameType,
  frameHeaderBytes,
  type LinkSender,
  nextTick,
  noMemory,
  RpcError,
  type Span,
  setImmediate,
  writeFrameHeader,
} from '@rdma-rpc/core'
import { copyRange } from '../encoding/binary.js'
import type { Attachment, MessageSink } from '../encoding/encoding.js'
import { valueEncoding } from '../encoding/index.js'
import type { MemoryAccount } from '../load/memory-budget.js'
import {
  Encoded,
  type Encoder,
  foreignRegion,
  leastAttachmentBytes,
  noBody,
  type Referable,
} from '../messages/encoded.js'
import { tooLarge, tooMuchUnsent } from '../messages/limits.js'
import { Backlog } from './backlog.js'
import { carriesPayload, Message } from './message.js'
import { capturePrefix, type Prefix } from './prefix.js'

/** Answers that may pile up past the byte limit before the peer counts as one that sends but never reads. */
const maxExcessMessages = 1 << 18
/** While the memory budget is used up, each such answer counts as this many. */
const excessWeightPastBudget = 64

export interface OutboxOwner {
  /** Holds the message back until the peer has taken its spans. */
  offerSpans(message: Message, spans: readonly Span[]): void
  /** The backlog has emptied. */
  noteProgress(): void
  abort(error: RpcError): void
}

/** Everything that a connection sends. A message is encoded straight into the link whenever it can go at once. */
export class Outbox implements MessageSink {
  memory: ByteView = noMemory
  /** The smaller of both ends' limits, once the handshake has told the peer's. */
  maxMessageBytes = 0
  maxDepth = 0
  /** What the latest `send` costs in a stream's window: its body, prefix and spans. */
  lastBytes = 0
  readonly leastAttachmentBytes = leastAttachmentBytes

  /** The bytes of items that wait for credit. They count as unsent too. */
  private parkedBytes = 0
  private hasWritten = true
  private readonly backlog: Backlog
  private readonly maxBodyBytes: number
  /** Whether a new frame may go straight into the link. */
  private direct = true
  private state: 'open' | 'full' | 'closed' = 'open'
  private excessMessages = 0
  private corked = false
  /** Whether the batch that is being read has more than one frame. */
  private awaitsMoreAnswers = false
  private tickScheduled = false
  private turnScheduled = false
  /** Where the encoding put the body: in the link from `start` to `end`, in the frame at `frameStart`, or else `outside`. */
  private frameStart = 0
  private start = 0
  private end = 0
  private outside: Encoded | undefined = undefined
  /** The prefix of the value that is being encoded. */
  private prefix: Prefix | undefined = undefined

  constructor(
    private readonly link: LinkSender,
    private readonly owner: OutboxOwner,
    private readonly maxQueuedBytes: number,
    private readonly account: MemoryAccount,
  ) {
    this.backlog = new Backlog(link, account)
    this.maxBodyBytes = link.maxFrameBytes - frameHeaderBytes
  }

  get maxBytes(): number {
    return this.maxMessageBytes
  }

  get isEmpty(): boolean {
    return this.backlog.isEmpty && this.parkedBytes === 0
  }

  get unsentBytes(): number {
    return this.backlog.heldBytes + this.parkedBytes
  }

  get isOverLimit(): boolean {
    const { unsentBytes } = this
    return unsentBytes > 0 && (unsentBytes >= this.maxQueuedBytes || this.isOverBudget)
  }

  /** False while nothing is unsent, so a peer that keeps up gets its next message however full the budget is. */
  get isOverBudget(): boolean {
    return this.unsentBytes > 0 && !this.account.accepts(0)
  }

  /** Whether the link has been full, or a message has waited for the peer's answer, ever since this was last asked. */
  hasStalled(): boolean {
    const isStuck = this.state === 'full' || this.backlog.waitsForPeer
    const hasStalled = !this.hasWritten && isStuck
    this.hasWritten = !isStuck
    return hasStalled
  }

  /** `bytes` is negative once an item has stopped waiting for credit. */
  addParked(bytes: number): void {
    this.parkedBytes += bytes
    this.account.add(bytes)
  }

  overLimit(): RpcError {
    const { unsentBytes, maxQueuedBytes } = this
    return unsentBytes < maxQueuedBytes ? this.account.budget.exhausted() : tooMuchUnsent(maxQueuedBytes)
  }

  /**
   * The one way to send. `value` may be `Encoded` already, and `prefix` goes before it. All but its spans is captured
   * within this call. Returns the message if it has to wait; that never settles before the caller has returned. The
   * caller chooses when to flush.
   */
  send(
    type: number,
    flags: number,
    methodId: number,
    callId: number,
    encoder: Encoder,
    value: unknown,
    prefix?: Prefix,
  ): Message | undefined {
    const body = value instanceof Encoded ? value.retain() : this.encode(encoder, value, prefix)
    // Encoding can run a getter that makes a call of its own, so only now is the backlog asked.
    if (body !== undefined || this.backlog.holdsUp(type, callId) || this.end - this.start > this.maxMessageBytes) {
      return this.sendEncoded(type, flags, methodId, callId, body ?? this.takeFromLink(), prefix)
    }
    return this.commitFrame(type, flags, methodId, callId)
  }

  /** Sends one of the protocol's own frames, in a batch with the others of this tick. */
  post(type: number, callId: number, body = noBody, flags = 0, methodId = 0): void {
    this.send(type, flags, methodId, callId, valueEncoding, body)
    this.flushSoon()
  }

  /** Sends an empty frame at once, because the peer waits for it. */
  postNow(type: number, callId: number): void {
    this.send(type, 0, 0, callId, valueEncoding, noBody)
    this.flushNow()
  }

  check(body: Encoded): void {
    if (body.home !== undefined && body.home !== this) throw foreignRegion()
    if (body.byteLength > this.maxMessageBytes) throw tooLarge(body.byteLength, this.maxMessageBytes)
  }

  /** Flushes, unless answers to more frames of the received batch will follow. */
  flushNow(): void {
    if (!this.awaitsMoreAnswers) this.link.flush()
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

  /** Gathers the answers to a received batch in one batch. The answer to a lone frame may leave at once. */
  cork(isLoneFrame: boolean): void {
    this.corked = true
    this.awaitsMoreAnswers = !isLoneFrame
  }

  uncork(): void {
    this.corked = this.awaitsMoreAnswers = false
    this.link.flush()
  }

  onWritable(): void {
    this.hasWritten = true
    this.backlog.onWritable()
    if (this.state === 'full') this.state = 'open'
    this.pump()
  }

  /** Resumes a call's queued messages. */
  resume(callId: number): void {
    if (!this.backlog.resume(callId) || this.state !== 'open') return
    this.hasWritten = true
    this.direct = false
    this.scheduleTick()
  }

  /** The goodbye frame skips the backlog, and is left out if the link has no room for it. */
  close(error: RpcError, goodbye: Encoded | undefined): void {
    this.direct = true
    if (goodbye !== undefined) this.post(FrameType.goodbye, 0, goodbye)
    this.state = 'closed'
    this.direct = false
    this.backlog.discard(error)
  }

  reserve(bytes: number): number {
    this.outside = undefined
    return this.reserveInLink(bytes, this.prefix) ? this.start : this.reserveOutside(bytes)
  }

  commit(end: number): void {
    this.end = end
    this.outside?.commit(end)
  }

  write(head: Uint8Array, attachments: readonly Attachment[]): void {
    if (attachments.length > 0) {
      const outside = new Encoded()
      outside.write(head, attachments)
      this.outside = outside
      return
    }
    const at = this.reserve(head.length)
    this.memory.bytes.set(head, at)
    this.commit(at + head.length)
  }

  referTo(region: object): Uint8Array {
    if ((region as Referable).home !== this) throw foreignRegion()
    return (region as Referable).reference()
  }

  /** Returns the body, unless it lies in the link. */
  private encode(encoder: Encoder, value: unknown, prefix: Prefix | undefined): Encoded | undefined {
    if (prefix === this.prefix) encoder.encode(value, this)
    else this.encodeBehind(prefix, encoder, value)
    return this.outside === undefined ? undefined : this.takeOutside()
  }

  /** A getter in the value may send a message of its own meanwhile. */
  private encodeBehind(prefix: Prefix | undefined, encoder: Encoder, value: unknown): void {
    const outerPrefix = this.prefix
    this.prefix = prefix
    try {
      encoder.encode(value, this)
    } finally {
      this.prefix = outerPrefix
    }
  }

  private reserveOutside(bytes: number): number {
    this.outside = new Encoded()
    const at = this.outside.reserve(bytes)
    this.memory = this.outside.memory
    return at
  }

  private takeOutside(): Encoded | undefined {
    const { outside } = this
    this.outside = undefined
    this.memory = noMemory
    return outside
  }

  private takeFromLink(): Encoded {
    const body = new Encoded()
    body.write(this.memory.bytes.subarray(this.start, this.end), [])
    return body
  }

  /** Takes over a reference to the body. */
  private sendEncoded(
    type: number,
    flags: number,
    methodId: number,
    callId: number,
    body: Encoded,
    prefix: Prefix | undefined,
  ): Message | undefined {
    try {
      if (carriesPayload(type)) this.check(body)
      const isEager = body.attachmentCount === 0 && !this.backlog.holdsUp(type, callId)
      if (isEager && this.reserveInLink(body.headBytes, prefix)) {
        copyRange(body.memory, 0, body.headBytes, this.memory, this.start)
        this.end = this.start + body.headBytes
        return this.commitFrame(type, flags, methodId, callId)
      }
      const allFlags = body.spans === undefined ? flags : flags | FrameFlag.spans
      const prefixBytes = prefix && capturePrefix(prefix)
      return this.enqueue(new Message(type, allFlags, methodId, callId, body, prefixBytes, this.maxBodyBytes))
    } finally {
      body.release()
    }
  }

  private commitFrame(type: number, flags: number, methodId: number, callId: number): undefined {
    const { frameStart, end } = this
    this.lastBytes = end - frameStart - frameHeaderBytes
    writeFrameHeader(this.memory.view, frameStart, this.lastBytes, type, flags, methodId, callId)
    this.link.commit(end)
  }

  /** On success the prefix is in `memory`, and `start` is where the payload goes. */
  private reserveInLink(bytes: number, prefix: Prefix | undefined): boolean {
    const { link } = this
    const bodyBytes = prefix === undefined ? bytes : bytes + prefix.maxBytes
    if (!this.direct || bodyBytes > this.maxBodyBytes) return false
    const at = link.reserve(frameHeaderBytes + bodyBytes)
    if (at < 0) return this.onLinkFull()
    const memory = link.sendMemory
    if (this.memory !== memory) this.memory = memory
    this.frameStart = at
    this.start = prefix === undefined ? at + frameHeaderBytes : prefix.write(memory, at + frameHeaderBytes)
    return true
  }

  private onLinkFull(): false {
    this.state = 'full'
    this.direct = false
    return false
  }

  private enqueue(message: Message): Message | undefined {
    const { type, spans } = message
    this.lastBytes = message.creditBytes
    if (this.state === 'closed') return undefined
    if (this.direct && spans === undefined && this.backlog.writeAtOnce(message)) {
      if (message.state === 'sent') return undefined
      // The peer reads the start of the message while the rest is copied.
      this.link.flush()
    } else {
      this.direct = false
      this.backlog.add(message)
    }
    message.captureRest()
    if (!this.isOverLimit) this.excessMessages = 0
    else if (type !== FrameType.item) this.excessMessages += this.isOverBudget ? excessWeightPastBudget : 1
    if (this.state === 'open' || this.excessMessages > maxExcessMessages) this.scheduleTick()
    if (spans !== undefined) this.owner.offerSpans(message, spans)
    return message
  }

  private scheduleTick(): void {
    if (this.tickScheduled) return
    this.tickScheduled = true
    nextTick(Outbox.onTick, this)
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
