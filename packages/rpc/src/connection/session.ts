import {
  type ByteView,
  type Frame,
  FrameFlag,
  FrameType,
  firstOptionalFrameType,
  keepOutOfLogs,
  type Link,
  type LinkReceiver,
  type Logger,
  protocolError,
  RpcError,
  type Span,
  toRpcError,
} from '@rdma-rpc/core'
import { Callee } from '../calls/callee.js'
import { Caller } from '../calls/caller.js'
import { PeerBindings } from '../calls/method-bindings.js'
import type { Registry } from '../calls/registry.js'
import type { ServingEndpoint } from '../calls/running-calls.js'
import { type AccountHolder, MemoryAccount, type MemoryBudget } from '../load/memory-budget.js'
import { IncomingSpans } from '../memory/incoming-spans.js'
import { OutgoingSpans } from '../memory/outgoing-spans.js'
import { OwnGrants } from '../memory/own-grants.js'
import { PeerGrants } from '../memory/peer-grants.js'
import { readRegion } from '../memory/region.js'
import { BufferBudget } from '../streams/host.js'
import { CallOutbox } from '../wire/call-outbox.js'
import { encodeFields, errorFields, Fields, readError } from '../wire/fields.js'
import { type FrameHandler, Inbox, isLoneFrame } from '../wire/inbox.js'
import { belongsToCall, carriesPayload, type Message } from '../wire/message.js'
import type { OutboxOwner } from '../wire/outbox.js'
import { isCallFrame, readBinding, readCallFrame, readDescription } from './call-frames.js'
import { Drain } from './drain.js'
import type { EarlyOneways } from './early-oneways.js'
import { HandshakeInbox } from './handshake-inbox.js'
import { type Health, healthy, readHealth } from './health.js'
import { SessionPeer } from './peer.js'
import type { ConnectionSettings } from './settings.js'

export interface SessionOwner extends ServingEndpoint {
  readonly settings: ConnectionSettings
  readonly registry: Registry
  readonly memory: MemoryBudget
  onSessionEnded(session: Session): void
}

/** How long a closing link may take to deliver its last frames. */
const lingerMs = 2000
/** Short enough for the smallest buffer of any link. */
const maxFarewellLength = 300

/**
 * One connection, alike on both ends once its handshake is over. It hands each frame to the part that owns its type.
 * No part imports it: each declares the few members that it uses.
 */
export class Session implements LinkReceiver, FrameHandler, OutboxOwner, AccountHolder {
  readonly settings: ConnectionSettings
  readonly logger: Logger
  readonly address: string
  readonly account: MemoryAccount
  readonly outbox: CallOutbox
  /** The outbox, as calls and streams know it. */
  readonly sender: CallOutbox
  readonly inbox: Inbox
  readonly handshakeInbox: HandshakeInbox
  readonly caller: Caller
  readonly callee: Callee
  readonly bindings: PeerBindings
  readonly budget: BufferBudget
  readonly grants: OwnGrants = new OwnGrants(this)
  readonly peerGrants: PeerGrants = new PeerGrants(this)
  readonly peer: SessionPeer
  readonly source = {
    maxDepth: 0,
    regionAt: (memory: ByteView, offset: number): object =>
      readRegion(this.grants, this.peerGrants, memory.view, offset),
  }
  /** Settles once the link has freed its memory. */
  readonly closed: Promise<void>
  /** Told when `takesCalls` or `health` may have changed, and of the close. */
  readonly watchers = new Set<() => void>()

  peerWindowBytes = 0
  auth: unknown = undefined
  health: Health = healthy
  /** Whether the server is a worker of a cluster, so that others serve its address when it goes. */
  peerIsWorker = false
  /** Whether the handshake has succeeded. It stays true after the close. */
  hasOpened = false
  /** Whether this end may open calls: after the handshake, and until either end begins to close. */
  takesCalls = false
  wasHeard = true
  onPong: ((id: number) => void) | undefined = undefined
  closedBy: RpcError | undefined = undefined
  earlyOneways: EarlyOneways | undefined = undefined
  private drain: Drain | undefined = undefined
  private outgoingSpans: OutgoingSpans | undefined = undefined
  private incomingSpans: IncomingSpans | undefined = undefined
  private resolveClosed!: (done: Promise<void>) => void

  constructor(
    readonly link: Link,
    readonly endpoint: SessionOwner,
    /** The lowest bit of the ids of this end's calls: 0 for the end that dialled. */
    readonly sideBit: 0 | 1,
  ) {
    const { settings } = endpoint
    this.settings = settings
    this.logger = settings.logger
    this.address = link.address
    this.account = new MemoryAccount(endpoint.memory)
    endpoint.memory.holders.add(this)
    this.outbox = this.sender = new CallOutbox(link, this, settings.maxQueuedBytes, this.account)
    this.handshakeInbox = new HandshakeInbox(this)
    this.inbox = new Inbox(this.handshakeInbox, this.handshakeInbox.maxBytes, this.account)
    this.caller = new Caller(this, sideBit)
    this.callee = new Callee(this)
    this.bindings = new PeerBindings(this, endpoint.registry)
    this.budget = new BufferBudget(settings.maxBufferedBytes)
    this.peer = new SessionPeer(this)
    this.closed = new Promise((resolve) => {
      this.resolveClosed = resolve
    })
    link.start(this)
  }

  get isClosed(): boolean {
    return this.closedBy !== undefined
  }

  /** Whether the peer has promised to open no more calls. */
  get peerHasDrained(): boolean {
    return this.drain?.peerHasDrained === true
  }

  /** While this end closes, its running handlers may still call back. */
  get takesNestedCalls(): boolean {
    return this.hasOpened && !this.isClosed && this.drain?.peerIsClosing !== true && this.callee.isServing
  }

  get isQuiet(): boolean {
    return this.caller.calls.size === 0 && this.outbox.isEmpty && this.peerGrants.isIdle
  }

  get unsentBytes(): number {
    return this.outbox.unsentBytes
  }

  get bytesReceived(): number {
    return this.link.stats().bytesReceived
  }

  hasStalled(): boolean {
    return this.outbox.hasStalled()
  }

  drop(err: RpcError, reason: string): void {
    this.abort(err)
    const lostOneways = this.callee.discardOneways(err)
    this.logger.warn({ peer: this.address, err, lostOneways }, `Dropping a connection that ${reason}.`)
  }

  ping(): void {
    this.outbox.post(FrameType.ping, 0)
  }

  open(): void {
    this.hasOpened = true
    this.takesCalls = this.drain === undefined
    this.notify()
  }

  onBatch(memory: ByteView, start: number, end: number): void {
    this.beginBatch(isLoneFrame(memory, start, end))
    try {
      this.inbox.read(memory, start, end)
    } catch (thrown) {
      this.onFault(thrown)
    }
    this.outbox.uncork()
  }

  onSegment(slot: number, bytes: Uint8Array): void {
    this.beginBatch(true)
    try {
      this.inbox.fill(slot, bytes)
    } catch (thrown) {
      this.onFault(thrown)
    }
    this.outbox.uncork()
  }

  roomFor(slot: number): Uint8Array | undefined {
    return this.inbox.roomFor(slot)
  }

  onWritable(): void {
    this.outbox.onWritable()
  }

  onClose(error: RpcError): void {
    this.end(error, undefined, false)
  }

  onFrame(frame: Frame): void {
    if (frame.flags !== 0 && hasSpans(frame)) this.openIncomingSpans().deliver(frame, false)
    else if (isCallFrame(frame.type)) readCallFrame(this, frame)
    else this.onControlFrame(frame)
  }

  offerSpans(message: Message, spans: readonly Span[]): void {
    this.outgoingSpans ??= new OutgoingSpans(this.grants)
    this.outgoingSpans.offer(message, spans)
  }

  roleOf(callId: number): 'input' | 'result' | undefined {
    if (callId === 0 || (callId & 1) !== this.sideBit) return 'input'
    return this.caller.calls.get(callId) === undefined ? undefined : 'result'
  }

  onRefused(frame: Frame): void {
    const { type, callId } = frame
    const error = this.account.budget.exhausted()
    if (!belongsToCall(type)) throw error
    if (hasSpans(frame)) this.openIncomingSpans().deliver(frame, true)
    else if (type === FrameType.call) this.callee.onTooLarge(this.bindings.get(frame.methodId), callId)
    else if ((callId & 1) === this.sideBit) this.caller.calls.get(callId)?.abort(error)
    else this.callee.find(callId)?.abort(error)
  }

  /** What reading the peer's frames threw. */
  onFault(thrown: unknown): void {
    const err = toRpcError(thrown, 'INTERNAL', `Cannot handle what ${this.address} sent`)
    // Strangers must not be able to fill the log.
    this.logger[this.hasOpened ? 'warn' : 'debug']({ peer: this.address, err }, 'Dropping a connection.')
    this.abort(err)
  }

  /** A call has ended, or something that waited has left. */
  noteProgress(): void {
    this.drain?.checkSoon()
  }

  /** Lets running calls finish for up to `graceMs`. */
  close(graceMs: number): Promise<void> {
    if (!this.isClosed) this.beginDrain().closeWithin(graceMs)
    return this.closed
  }

  /** Ends the connection now, and tells the peer why. */
  abort(error: RpcError, farewell = error): void {
    this.end(error, farewell, true)
  }

  /** Ends the connection to a peer that would not hear a farewell. */
  abandon(error: RpcError): void {
    this.end(error, undefined, false)
  }

  /** Ends the connection after what has been posted. A farewell would overtake that in the peer's handshake. */
  leave(): void {
    this.end(new RpcError('CANCELLED', 'The connection has served its purpose.'), undefined, true)
  }

  private beginBatch(isLone: boolean): void {
    this.wasHeard = true
    this.callee.onBatch()
    this.outbox.cork(isLone)
  }

  private onControlFrame(frame: Frame): void {
    const { type, callId } = frame
    if (type === FrameType.bind) readBinding(this, frame)
    else if (type === FrameType.described) readDescription(this, frame)
    else if (type === FrameType.grant) this.peerGrants.onGrant(frame)
    else if (type === FrameType.revoke) this.peerGrants.onRevoke(callId)
    else if (type === FrameType.revoked) this.grants.onRevoked(callId)
    else if (type === FrameType.ping) this.outbox.post(FrameType.pong, callId)
    else if (type === FrameType.pong) this.takePong(callId)
    else if (type === FrameType.health) this.onHealth(readHealth(Fields.of(frame)))
    else if (type === FrameType.drain) this.beginDrain().onPeerClosing()
    else if (type === FrameType.drained && this.drain !== undefined) this.drain.onPeerDrained()
    else if (type === FrameType.goodbye) this.onGoodbye(readError(Fields.of(frame)))
    else if (type === FrameType.spans) this.openIncomingSpans().onOffer(frame)
    else if (type === FrameType.withdraw) this.incomingSpans?.onWithdraw(callId)
    else if (type === FrameType.taken || type === FrameType.declined) this.outgoingSpans?.onAnswer(frame)
    else if (type < firstOptionalFrameType) {
      throw protocolError(`a frame of type ${type} is not expected here`)
    }
  }

  private takePong(id: number): void {
    this.drain?.onPong(id)
    this.onPong?.(id)
  }

  private onHealth(health: Health): void {
    this.health = health
    this.notify()
  }

  /** A refusal of the handshake keeps its code. */
  private onGoodbye({ code, message }: RpcError): void {
    const error = this.hasOpened
      ? new RpcError('UNAVAILABLE', `The peer at ${this.address} closed the connection: ${message}`)
      : new RpcError(code, `The peer at ${this.address} refused the connection: ${message}`)
    this.end(error, undefined, false)
  }

  private openIncomingSpans(): IncomingSpans {
    this.incomingSpans ??= new IncomingSpans(this)
    return this.incomingSpans
  }

  private beginDrain(): Drain {
    if (this.drain !== undefined) return this.drain
    this.drain = new Drain(this)
    this.takesCalls = false
    this.notify()
    return this.drain
  }

  private end(error: RpcError, farewell: RpcError | undefined, isOurChoice: boolean): void {
    if (this.isClosed) return
    this.closedBy = error
    this.takesCalls = false
    this.drain?.stop()
    this.endpoint.memory.holders.delete(this)
    this.inbox.close()
    this.handshakeInbox.close(error)
    this.outbox.close(error, farewell && encodeFields(errorFields(farewell.code, farewell.message, maxFarewellLength)))
    this.resolveClosed(this.link.close(isOurChoice ? lingerMs : 0))
    // Routers first, so that nothing which a failing call sets off is sent here.
    this.notify()
    this.grants.close()
    this.incomingSpans?.close()
    this.caller.close(error)
    this.earlyOneways?.close()
    this.bindings.close()
    this.callee.close(error)
    this.endpoint.onSessionEnded(this)
  }

  private notify(): void {
    for (const watcher of [...this.watchers]) watcher()
  }
}
keepOutOfLogs(Session)

function hasSpans({ flags, type }: Frame): boolean {
  return (flags & FrameFlag.spans) !== 0 && carriesPayload(type)
}
