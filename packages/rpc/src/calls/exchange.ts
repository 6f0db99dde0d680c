import { type Frame, FrameFlag, FrameType, RpcError } from '@rdma-rpc/core'
import type { Metadata } from '../api/calls.js'
import type { MethodSpec } from '../contract/method-spec.js'
import type { Session } from '../session/session.js'
import { ChannelStream } from '../streams/channel-stream.js'
import { ItemSender } from '../streams/item-sender.js'
import type { ItemStream } from '../streams/item-stream.js'
import { SendWindow } from '../streams/send-window.js'
import type { Encoded } from '../wire/encoded.js'
import { Fields } from '../wire/fields.js'
import type { Message } from '../wire/message.js'
import { connectionLost, type OpenCall, unexpectedFrame } from './caller.js'
import { decodeFailure, fromCall, unsendable } from './failure.js'
import { isMetadata } from './metadata.js'
import { outputOf, receive, whenChecked } from './validation.js'

export interface ExchangeListener {
  readonly spec: MethodSpec
  readonly output: ItemStream | undefined
  /** Of the output, if the call has chosen one. */
  readonly windowBytes: number | undefined
  abort(error: RpcError): void
  onReplyMetadata(metadata: Metadata): void
  /** The handler has the channel. */
  onAccepted(): void
}

/** One attempt at a call, on one connection. */
export class Exchange implements OpenCall {
  readonly id: number
  /** Settles when the attempt is over, with the result if there is one. */
  readonly outcome: Promise<unknown>
  /** Whether the protocol shows that no handler saw this attempt. */
  neverRan = false
  /** Whether anything of this attempt has reached the user, so that no other can follow it. */
  hasDelivered = false
  wasAnswered = false
  sender: ItemSender | undefined
  private readonly spec: MethodSpec
  private waiting: Message | undefined
  private resolve!: (value: unknown) => void
  private reject!: (error: unknown) => void

  /** Throws, having sent nothing, if the call cannot start on this connection. */
  constructor(
    private readonly call: ExchangeListener,
    private readonly session: Session,
    body: Encoded,
    flags: number,
  ) {
    const { caller, outbox } = session
    const { spec } = call
    const methodId = caller.methodIdOf(spec)
    this.spec = spec
    this.id = caller.calls.nextId()
    call.output?.attach(session, this.id, call.windowBytes)
    caller.calls.add(this)
    this.outcome = new Promise((resolve, reject) => {
      this.resolve = resolve
      this.reject = reject
    })
    if (spec.streamsInput) this.openInput()
    this.waiting = outbox.post(FrameType.call, this.id, body, flags, methodId)
    if (this.waiting !== undefined) this.waiting.onSettled = (error) => this.onSendingSettled(error)
    if (caller.calls.size === 1) outbox.flushNow()
  }

  onFrame(frame: Frame): void {
    const { call, spec, sender } = this
    const { type } = frame
    if (type === FrameType.item && call.output !== undefined) {
      this.hasDelivered = true
      call.output.onItem(frame)
    } else if (type === FrameType.reply) this.onReply(frame)
    else if (type === FrameType.error) this.onError(frame)
    else if (type === FrameType.metadata) call.onReplyMetadata(Fields.of(frame).get('metadata', isMetadata))
    else if (type === FrameType.credit && sender !== undefined) sender.window.onCredit(frame)
    else if (type === FrameType.stop && sender !== undefined) sender.window.close(this.inputUnwanted())
    else if (type === FrameType.end && spec.shape === 'channel') call.output?.complete()
    else if (type === FrameType.accept && spec.shape === 'channel') {
      this.hasDelivered = true
      call.onAccepted()
    } else throw unexpectedFrame(frame, spec)
  }

  onConnectionLost(cause: RpcError): void {
    this.neverRan = this.isUnsent
    this.fail(connectionLost(this.spec, cause))
  }

  /** Tells the handler, unless the call has not left yet or is over. */
  cancel(error: RpcError): void {
    const { outbox, caller } = this.session
    const handlerKnows = caller.calls.get(this.id) === this && !this.isUnsent
    this.fail(error)
    if (!handlerKnows) return
    outbox.post(FrameType.cancel, this.id, undefined, error.code === 'DEADLINE_EXCEEDED' ? FrameFlag.deadline : 0)
  }

  endInput(): void {
    if (this.sender?.window.closedBy === undefined) this.session.outbox.post(FrameType.end, this.id)
  }

  private get isUnsent(): boolean {
    return this.waiting !== undefined && this.waiting.state !== 'sent'
  }

  private openInput(): void {
    const { call, spec } = this
    const window = new SendWindow(this.session, FrameType.item, this.id)
    this.sender = new ItemSender(window, spec.input.encoding, (cause) => {
      const error = unsendable(`An item of the input of ${spec.name}`, cause)
      call.abort(error)
      return error
    })
    if (call.output instanceof ChannelStream) call.output.open(this.sender, () => this.endInput())
  }

  private onSendingSettled(error: RpcError | undefined): void {
    if (error !== undefined && !this.session.isClosed) this.fail(unsendable(`The input of ${this.spec.name}`, error))
  }

  private onReply(frame: Frame): void {
    const { spec } = this
    this.wasAnswered = true
    this.end(undefined)
    if (spec.streamsOutput) {
      this.resolve(undefined)
      return
    }
    whenChecked(receive(spec.output, frame, this.session.source, outputOf(spec.name)), (checked) =>
      checked.error === undefined ? this.resolve(checked.value) : this.reject(checked.error),
    )
  }

  private onError(frame: Frame): void {
    const failure = decodeFailure(frame, this.spec, this.session.source)
    this.neverRan = (frame.flags & FrameFlag.neverRan) !== 0
    this.wasAnswered = true
    if (failure instanceof RpcError) {
      this.fail(failure)
    } else {
      this.end(undefined)
      failure.then(this.reject)
    }
  }

  private fail(error: RpcError): void {
    this.end(error)
    this.reject(error)
  }

  private end(error: RpcError | undefined): void {
    this.waiting?.drop()
    this.session.caller.remove(this)
    this.call.output?.detach()
    this.sender?.window.close(fromCall(error ?? this.inputUnwanted()))
  }

  private inputUnwanted(): RpcError {
    return fromCall(
      new RpcError(
        'FAILED_PRECONDITION',
        `Cannot send: the handler of ${this.spec.name} has ended, or stopped reading.`,
      ),
    )
  }
}
