import { type Frame, FrameType, keepOutOfLogs, RpcError } from '@rdma-rpc/core'
import type { Session } from '../session/session.js'
import { ChannelStream } from '../streams/channel-stream.js'
import { ItemSender } from '../streams/item-sender.js'
import { ItemStream, type StreamOwner } from '../streams/item-stream.js'
import { SendWindow } from '../streams/send-window.js'
import { checkSource, discardSource, pump, type Source } from '../streams/source.js'
import { capture, type Encoded, noBody } from '../wire/encoded.js'
import { unsendableOutput } from './failure.js'
import type { IncomingCall } from './incoming-call.js'
import { chainOf, runChain } from './middleware.js'
import { isThenable } from './promises.js'
import type { Served } from './registry.js'
import { type Checked, inputOf, receive, whenChecked } from './validation.js'

/** Runs the handler of a call that is not plain: after validation, inside middleware, and with its streams. */
export class Invocation implements StreamOwner {
  private readonly session: Session
  /** Undefined while validation is under way. */
  private input: Checked | undefined
  private items: ItemStream | undefined
  private sender: ItemSender | undefined
  private result: Encoded = noBody
  private isAccepted = false
  /** Rejects `next`, which does not wait for the handler of a call that has been cancelled. */
  private interrupt: ((error: RpcError) => void) | undefined
  private endedBy: RpcError | undefined

  constructor(
    private readonly call: IncomingCall,
    private readonly served: Served,
    frame: Frame,
  ) {
    const { session, spec } = call
    this.session = session
    call.invocation = this
    // A call counts as open even if its options turn out to be malformed, which closes the connection.
    call.track()
    const windowBytes = call.readOptions(frame)
    if (spec.streamsOutput) this.openOutput(windowBytes)
    if (spec.streamsInput) this.input = this.openInput()
    else {
      whenChecked(receive(spec.input, frame, session.source, inputOf(spec.name)), (checked) => {
        this.input = checked
        session.callee.startArrivals()
      })
    }
  }

  get canStart(): boolean {
    return this.input !== undefined || this.call.isOver
  }

  start(): void {
    const { call } = this
    if (call.isOver) return
    const chain = chainOf(this.session.settings.use)
    const running = chain.length === 0 ? this.handle() : runChain(chain, call, () => this.handleUntilEnded())
    running.then(
      () => call.reply(undefined, this.result),
      (thrown) => call.fail(thrown),
    )
  }

  /** Returns whether the frame fits this kind of call. */
  onFrame(frame: Frame): boolean {
    const { items, sender } = this
    if (frame.type === FrameType.item && items !== undefined) items.onItem(frame)
    else if (frame.type === FrameType.end && items !== undefined) items.complete()
    else if (frame.type === FrameType.credit && sender !== undefined) sender.window.onCredit(frame)
    else return false
    return true
  }

  onEnded(error: RpcError | undefined): void {
    const { items, sender, call } = this
    if (error === undefined && items === undefined && sender === undefined) return
    this.endedBy = error ?? new RpcError('FAILED_PRECONDITION', `The call ${call.method} has ended.`)
    items?.detach()
    items?.fail(this.endedBy)
    sender?.window.close(this.endedBy)
    this.interrupt?.(this.endedBy)
    if (this.input === undefined) queueMicrotask(() => this.session.callee.startArrivals())
  }

  abort(error: RpcError): void {
    this.call.abort(error)
  }

  onLeft(): void {
    if (!this.call.isOver) this.session.outbox.post(FrameType.stop, this.call.id)
  }

  private openInput(): Checked {
    const { call, session, sender } = this
    const { spec } = call
    const items = new (spec.shape === 'channel' ? ChannelStream : ItemStream)(this, spec.input, inputOf(spec.name))
    this.items = items
    if (items instanceof ChannelStream && sender !== undefined) {
      items.open(sender, () => {
        this.announce()
        session.outbox.post(FrameType.end, call.id)
      })
    }
    try {
      items.attach(session, call.id)
      return { value: items }
    } catch (error) {
      return { error: error as RpcError }
    }
  }

  private openOutput(windowBytes: number | undefined): void {
    const { call, session } = this
    const window = new SendWindow(session, FrameType.item, call.id, windowBytes)
    window.beforeFirstItem = () => this.announce()
    this.sender = new ItemSender(window, call.spec.output.encoding, (cause) => {
      const error = unsendableOutput(call.spec, cause, session)
      call.abort(error)
      return error
    })
  }

  /** What the caller learns before any item. */
  private announce(): void {
    const { call } = this
    if (call.isOver) return
    call.sendMetadata()
    if (call.spec.shape === 'channel' && !this.isAccepted) this.session.outbox.post(FrameType.accept, call.id)
    this.isAccepted = true
  }

  private handleUntilEnded(): Promise<void> {
    return new Promise((resolve, reject) => {
      if (this.endedBy !== undefined) throw this.endedBy
      this.interrupt = reject
      this.handle().then(resolve, (thrown) => (this.call.isOver ? this.call.fail(thrown) : reject(thrown)))
    })
  }

  private async handle(): Promise<void> {
    const { call, sender } = this
    const input = this.input as Checked
    if (input.error !== undefined) throw input.error
    call.onHandlerPending()
    try {
      const returned = this.served.handler(input.value, call)
      if (call.spec.shape === 'channel') this.announceOrAbort()
      const result = isThenable(returned) ? await returned : returned
      if (sender === undefined) this.capture(result)
      else if (call.spec.shape !== 'channel') await this.stream(result, sender)
    } finally {
      // Messages that a channel's handler did not await still precede its outcome.
      if (sender !== undefined) await sender.flushed()
      call.onHandlerSettled()
    }
  }

  private announceOrAbort(): void {
    try {
      this.announce()
    } catch (cause) {
      this.call.abort(unsendableOutput(this.call.spec, cause, this.session))
    }
  }

  /** Now, so that middleware sees the failure, and later changes to the value have no effect. */
  private capture(result: unknown): void {
    const { call, session } = this
    if (call.id === 0 || call.isOver) return
    try {
      this.result = capture(call.spec.output.encoding, result, session.outbox.maxDepth)
      session.outbox.check(this.result)
    } catch (cause) {
      throw unsendableOutput(call.spec, cause, session)
    }
  }

  private stream(result: unknown, sender: ItemSender): Promise<void> {
    const { call, session } = this
    let source: Source
    try {
      source = checkSource(result, 'It')
    } catch (cause) {
      throw unsendableOutput(call.spec, cause, session)
    }
    return call.isOver ? discardSource(source) : pump(source, sender, (error) => this.logCloseError(error))
  }

  private logCloseError(err: unknown): void {
    this.session.logger.error({ method: this.call.method, err }, 'A source threw while it was closed.')
  }
}
keepOutOfLogs(Invocation)
