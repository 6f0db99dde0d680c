import { Cancellation, type Code, type Frame, FrameFlag, FrameType, RpcError } from '@rdma-rpc/core'
import type { Call } from '../api/calls.js'
import type { Peer } from '../api/peer.js'
import { declareError, type Errors } from '../contract/contract.js'
import type { MethodSpec } from '../contract/method-spec.js'
import { maxWindowBytes } from '../endpoints/settings.js'
import type { Session } from '../session/session.js'
import type { Encoded } from '../wire/encoded.js'
import { Fields } from '../wire/fields.js'
import type { Message } from '../wire/message.js'
import { CallContext } from './call-context.js'
import { unexpectedFrame } from './caller.js'
import { encodeFailure, toPublicError, unsendableOutput } from './failure.js'
import type { Invocation } from './invocation.js'
import { isMetadata } from './metadata.js'
import { isThenable } from './promises.js'
import type { Served } from './registry.js'
import { ReplyMetadataSender } from './reply-metadata.js'
import { decode, inputOf, undecodable } from './validation.js'

/** A call as its handler sees it, and its end on the wire. A one-way message has id 0, and no answer. */
export class IncomingCall extends CallContext implements Call<Errors> {
  /** Set unless the call is plain. */
  invocation: Invocation | undefined
  isOver = false
  private isTracked = false
  private handlerIsPending = false
  private waitingReply: Message | undefined
  private endListeners: (() => void)[] | undefined
  private metadataSender: ReplyMetadataSender | undefined

  constructor(
    readonly session: Session,
    spec: MethodSpec,
    readonly id: number,
    /** Of a one-way message, in its window. */
    private readonly cost: number,
  ) {
    super(spec)
    if (id === 0) session.callee.activeOneways++
    else session.callee.activeCalls++
  }

  get side(): 'handler' {
    return 'handler'
  }

  get peer(): Peer {
    return this.session.peer
  }

  // These two are bound, so that a handler can destructure its call.
  get onEnd(): (listener: () => void) => void {
    return (listener) => {
      if (this.isOver) queueMicrotask(() => this.runEndListener(listener))
      else this.endListeners = [...(this.endListeners ?? []), listener]
    }
  }

  get error(): (reason: string, data: unknown, code?: Code) => RpcError {
    return (reason, data, code = 'FAILED_PRECONDITION') => {
      const declared = this.spec.errors.get(reason)
      if (declared === undefined) throw new TypeError(`${this.method} declares no error named ${String(reason)}.`)
      return declareError(new RpcError(code, `${this.method} failed: ${reason}.`), reason, declared.payload, data)
    }
  }

  /** A handler that returns at once is answered before the next frame is read, and never enters a table. */
  runPlain(served: Served, frame: Frame): void {
    let input: unknown
    try {
      input = decode(this.spec.input, frame, this.session.source)
    } catch (cause) {
      this.fail(undecodable(inputOf(this.method), cause))
      return
    }
    try {
      const result = served.handler(input, this)
      if (isThenable(result)) this.replyLater(result)
      else this.reply(result)
    } catch (thrown) {
      this.fail(thrown)
    }
  }

  /** Returns the window that the caller has chosen for the output, if any. */
  readOptions(frame: Frame): number | undefined {
    if ((frame.flags & FrameFlag.options) === 0) return undefined
    const fields = Fields.takePrefix(frame, this.session.maxMetadataBytes)
    if (fields.has('metadata')) this.extra.metadata = fields.get('metadata', isMetadata)
    if (fields.has('timeoutMs')) {
      const timeoutMs = Math.max(1, fields.integer('timeoutMs'))
      this.extra.cancellation = new Cancellation({ timeoutMs }, `The call ${this.method}`, (error) => this.abort(error))
    }
    return fields.has('streamWindowBytes') ? fields.integer('streamWindowBytes', 1, maxWindowBytes) : undefined
  }

  /** From here on the peer and the end of the connection can reach the call. */
  track(): void {
    const { callee, closedBy } = this.session
    if (this.isTracked || this.isOver) return
    this.isTracked = true
    if (this.id === 0) callee.oneways.add(this)
    else callee.calls.add(this)
    if (closedBy !== undefined) this.onConnectionLost(closedBy)
  }

  onHandlerPending(): void {
    this.handlerIsPending = true
  }

  /** A handler that outlives its call still takes up room on the connection until here. */
  onHandlerSettled(): void {
    const { callee } = this.session
    this.handlerIsPending = false
    if (!this.isOver) return
    callee.abandonedHandlers--
    if (this.id === 0) callee.onewayWindow.consume(this.cost)
  }

  onFrame(frame: Frame): void {
    if (frame.type !== FrameType.cancel) {
      if (this.invocation?.onFrame(frame) !== true) throw unexpectedFrame(frame, this.spec)
    } else if ((frame.flags & FrameFlag.deadline) === 0) {
      this.cancel(new RpcError('CANCELLED', `The caller cancelled ${this.method}.`))
    } else this.cancel(new RpcError('DEADLINE_EXCEEDED', `The call ${this.method} ran out of time.`))
  }

  onConnectionLost(cause: RpcError): void {
    this.cancel(new RpcError('CANCELLED', `The call ${this.method} lost its connection. ${cause.message}`, { cause }))
  }

  /** Ends the call from this side while its handler may still run. */
  abort(error: RpcError): void {
    if (this.isOver) return
    this.waitingReply?.drop()
    if (this.id !== 0) this.session.outbox.post(FrameType.error, this.id, encodeFailure(error, undefined, this.session))
    this.cancel(error)
  }

  /** Sends the reply's metadata, if the handler has set any since the last time. Throws if it cannot travel. */
  sendMetadata(): void {
    const metadata = this.extras?.replyMetadata
    if (metadata === undefined || this.id === 0) return
    this.metadataSender ??= new ReplyMetadataSender(this.session, this.id, this.method)
    this.metadataSender.send(metadata)
  }

  /** `captured` stands for the value where middleware has delayed the reply. */
  reply(value: unknown, captured?: Encoded): void {
    if (this.isOver) return
    const { outbox, callee } = this.session
    let waiting: Message | undefined
    try {
      if (this.extras !== undefined) this.sendMetadata()
      if (this.id === 0) waiting = undefined
      else if (outbox.isOverLimit) throw outbox.overLimit()
      else if (captured === undefined)
        waiting = outbox.send(FrameType.reply, 0, this.id, this.spec.output.encoding, value)
      else waiting = outbox.post(FrameType.reply, this.id, captured)
    } catch (cause) {
      this.fail(unsendableOutput(this.spec, cause, this.session))
      return
    }
    if (callee.activeCalls === 1) outbox.flushNow()
    else outbox.flushSoon()
    if (waiting === undefined) this.end(undefined)
    else this.endOnceSent(waiting)
  }

  fail(thrown: unknown): void {
    const { session, spec } = this
    if (this.isOver) {
      const followsCancellation = thrown instanceof RpcError || (thrown as Error | undefined)?.name === 'AbortError'
      if (!followsCancellation)
        session.logger.error({ method: spec.name, err: thrown }, 'A handler failed after its call had ended.')
      return
    }
    const error = toPublicError(thrown, spec, session)
    if (this.id !== 0) {
      try {
        this.sendMetadata()
      } catch (err) {
        session.logger.error({ method: spec.name, err }, "A reply's metadata cannot be sent.")
      }
      session.outbox.post(FrameType.error, this.id, encodeFailure(error, spec, session))
    } else if (error === thrown) session.logger.warn({ method: spec.name, err: error }, 'A one-way message failed.')
    // Middleware can fail a call whose handler still runs.
    this.end(error, this.handlerIsPending)
  }

  private replyLater(result: PromiseLike<unknown>): void {
    this.onHandlerPending()
    this.track()
    Promise.resolve(result).then(
      (value) => {
        this.onHandlerSettled()
        this.reply(value)
      },
      (thrown) => {
        this.onHandlerSettled()
        this.fail(thrown)
      },
    )
  }

  private endOnceSent(reply: Message): void {
    this.waitingReply = reply
    reply.onSettled = (error) => {
      if (error === undefined) this.end(undefined)
      else if (!this.session.isClosed) this.fail(unsendableOutput(this.spec, error, this.session))
    }
    this.track()
  }

  private cancel(error: RpcError): void {
    if (this.isOver) return
    this.waitingReply?.drop()
    this.end(error, true)
  }

  private end(error: RpcError | undefined, isCancelled = false): void {
    const { session } = this
    const { callee } = session
    this.isOver = true
    if (this.id === 0) {
      if (this.isTracked) callee.oneways.delete(this)
      callee.activeOneways--
    } else {
      if (this.isTracked) callee.calls.delete(this.id)
      callee.activeCalls--
    }
    if (this.handlerIsPending) callee.abandonedHandlers++
    else if (this.id === 0) callee.onewayWindow.consume(this.cost)
    session.tally.end(error !== undefined)
    session.noteProgress()
    this.extras?.cancellation?.stop()
    this.invocation?.onEnded(error)
    if (isCancelled) this.announceCancellation(error as RpcError)
    if (this.endListeners !== undefined) for (const listener of this.endListeners) this.runEndListener(listener)
  }

  private runEndListener(listener: () => void): void {
    this.session.endpoint.guard('An onEnd listener', listener, this.method)
  }
}
