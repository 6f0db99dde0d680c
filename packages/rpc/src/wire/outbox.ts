import {
  FrameType,
  frameHeaderBytes,
  invalid,
  type LinkSender,
  nextTick,
  RpcError,
  type Span,
  setImmediate,
  writeFrameHeader,
} from '@rdma-rpc/core'
import { copyBytes, copyRange } from '../encoding/binary.js'
import { type HeadWriter, openWriter, type Write } from '../encoding/head-writer.js'
import { type Destination, foreignRegionAdvice, valueEncoding } from '../encoding/index.js'
import type { MemoryAccount } from '../load/memory-budget.js'
import { Encoded, leastAttachmentBytes, noBody } from '../messages/encoded.js'
import { tooLarge, tooMuchUnsent } from '../messages/limits.js'
import { checkMetadataSize } from '../messages/metadata.js'
import { Backlog } from './backlog.js'
import { encodeUserFields, writePrefix } from './fields.js'
import { carriesPayload, Message } from './message.js'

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

/** Everything that a connection sends. A message is copied into the link at once, or else waits in the backlog. */
export class Outbox implements Destination {
  /** These three are the smaller of both ends' limits, once the handshake has told the peer's. */
  maxMessageBytes = 0
  maxMetadataBytes = 0
  maxDepth = 0
  /** What the latest `send` costs in a stream's window: its body, prefix and spans. */
  lastBytes = 0
  readonly leastAttachmentBytes = leastAttachmentBytes
  readonly home = this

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

  constructor(
    private readonly link: LinkSender,
    private readonly owner: OutboxOwner,
    private readonly maxQueuedBytes: number,
    private readonly account: MemoryAccount,
  ) {
    this.backlog = new Backlog(link, account)
    this.maxBodyBytes = link.maxFrameBytes - frameHeaderBytes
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
   * The one way to send. `value` may be `Encoded` already, and the `prefix` goes before it. All but its spans is captured
   * within this call. Returns the message if it has to wait; that never settles before the caller has returned. The
   * caller chooses when to flush.
   */
  send(
    type: number,
    flags: number,
    methodId: number,
    callId: number,
    write: Write,
    value: unknown,
    prefix?: object,
  ): Message | undefined {
    const writer = openWriter()
    try {
      if (prefix !== undefined) this.checkPrefix(type, writePrefix(writer, prefix))
      const captured = value instanceof Encoded ? value : undefined
      if (captured === undefined) writer.add(write, value, this)
      // The rare cases are calls, which leaves V8 room to inline the usual one.
      if (captured !== undefined || writer.payloadBytes > this.maxMessageBytes) this.checkBody(type, writer, captured)
      // Encoding can run a getter that makes a call of its own, so only now is the link asked for room.
      if (this.sendEagerly(type, flags, methodId, callId, writer, captured)) return undefined
      return this.enqueue(type, flags, methodId, callId, writer, captured)
    } finally {
      writer.close()
    }
  }

  /** Sends one of the protocol's own frames, in a batch with the others of this tick. */
  post(type: number, callId: number, body = noBody, flags = 0, methodId = 0): void {
    this.send(type, flags, methodId, callId, valueEncoding.write, body)
    this.flushSoon()
  }

  /** Sends an empty frame at once, because the peer waits for it. */
  postNow(type: number, callId: number): void {
    this.send(type, 0, 0, callId, valueEncoding.write, noBody)
    this.flushNow()
  }

  check({ byteLength, home }: Encoded, options?: object): number {
    const optionBytes = options === undefined ? 0 : encodeUserFields(options).byteLength
    this.checkPrefix(FrameType.oneway, optionBytes)
    this.checkPayload(byteLength, home)
    return byteLength + optionBytes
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

  private checkPrefix(type: number, bytes: number): void {
    if (type !== FrameType.error) checkMetadataSize(bytes, this.maxMetadataBytes, 'Its metadata')
  }

  private checkBody(type: number, writer: HeadWriter, captured: Encoded | undefined): void {
    if (carriesPayload(type)) this.checkPayload(captured?.byteLength ?? writer.payloadBytes, captured?.home)
  }

  private checkPayload(bytes: number, home: object | undefined): void {
    if (home !== undefined && home !== this) throw invalid(foreignRegionAdvice)
    if (bytes > this.maxMessageBytes) throw tooLarge(bytes, this.maxMessageBytes)
  }

  /** The frame's body is what the writer has, and then what was `captured`. Returns false if it cannot go now. */
  private sendEagerly(
    type: number,
    flags: number,
    methodId: number,
    callId: number,
    writer: HeadWriter,
    captured = noBody,
  ): boolean {
    const { link } = this
    const length = writer.at + captured.headBytes
    const isSegmented = length > this.maxBodyBytes || writer.attachments !== undefined || captured.attachmentCount > 0
    if (isSegmented || !this.direct || this.backlog.holdsUp(type, callId)) return false
    const at = link.reserve(frameHeaderBytes + length)
    if (at < 0) {
      this.state = 'full'
      this.direct = false
      return false
    }
    const memory = link.sendMemory
    const start = at + frameHeaderBytes
    writeFrameHeader(memory.view, at, length, type, flags, methodId, callId)
    copyRange(writer.memory, 0, writer.at, memory, start)
    if (captured !== noBody) copyRange(captured.memory, 0, captured.headBytes, memory, start + writer.at)
    link.commit(start + length)
    this.lastBytes = length
    return true
  }

  private enqueue(
    type: number,
    flags: number,
    methodId: number,
    callId: number,
    writer: HeadWriter,
    captured: Encoded | undefined,
  ): Message | undefined {
    const body = captured?.retain() ?? Encoded.of(writer)
    const beforeBody = copyBytes(writer.memory, 0, captured === undefined ? 0 : writer.at)
    const message = new Message(type, flags, methodId, callId, body, beforeBody, this.maxBodyBytes)
    const { spans } = message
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
