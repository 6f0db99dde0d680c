import { isDeepStrictEqual } from 'node:util'
import {
  keepOutOfLogs,
  keepShapeOf,
  type MessageBlocks,
  performance,
  queueMicrotask,
  RpcError,
  shortLived,
  timedOut,
} from '@rdma-rpc/core'
import type { Metadata } from '../api/calls.js'
import type { Peer } from '../api/peer.js'
import type { MethodSpec } from '../contract/method-spec.js'
import type { ArrivedCall, QueuePlace } from '../load/call-queue.js'
import type { HandlerStart } from '../load/handler-backlog.js'
import { discardIfMoved, discardMoves, type Moves } from '../memory/move.js'
import { noBody } from '../messages/encoded.js'
import { copyMetadata } from '../messages/metadata.js'
import { type Checked, isPending } from '../messages/payload-reader.js'
import type { ReceivedOptions, ReceivedPayload } from '../messages/received.js'
import type { PendingMessage } from '../messages/sender.js'
import { bindToContext, forkContext, runListener } from '../support/callbacks.js'
import { wasLogged } from '../support/nested-errors.js'
import { isThenable } from '../support/promises.js'
import type { BatchState } from './batching/batch-entry.js'
import { CallSignal } from './call-signal.js'
import { type CallRecord, HandlerCallView } from './call-view.js'
import { CapturedOutput, copyErrorData } from './captured-output.js'
import { sendFailure, toPublicError, unsendableOutput } from './failure.js'
import { HandlerStreams } from './handler-streams.js'
import type { ServedMethod } from './method-bindings.js'
import type { ChainedCall, Outcome } from './middleware.js'
import type { HandlerState, RunningCall, RunningCalls, ServingHost } from './running-calls.js'

/**
 * A call of any kind on its handler's side, from top to bottom: arrival, middleware, decoding, handler, reply. A one-way
 * message has id 0, and no answer.
 */
export class IncomingCall implements CallRecord, ChainedCall, RunningCall, ArrivedCall {
  readonly spec: MethodSpec
  readonly view: HandlerCallView = new HandlerCallView(this)
  deadline = Infinity
  watchIndex = -1
  isListed = false
  arrivedAt: number | undefined = undefined
  readonly host: ServingHost
  isOver = false
  isAnswered = false
  handlerState: HandlerState = 'unstarted'
  batchState: BatchState = 'unbatched'
  replyMetadata: Metadata | undefined = undefined
  /** The blocks that came with a single input. */
  blocks: MessageBlocks | undefined = undefined
  /** The blocks that were moved in a single output. */
  private moves: Moves | undefined = undefined
  private metadata: Metadata | undefined = undefined
  /** The handler's or a middleware's own value. */
  private output: unknown = undefined
  /** Notified when the handler finishes: the innermost middleware, or this call if there is none. */
  private outcome: Outcome | undefined = undefined
  private ownSignal: CallSignal | undefined = undefined
  /** Undefined once the input is decoded. */
  private payload: ReceivedPayload | undefined = undefined
  private options: ReceivedOptions | undefined = undefined
  private sentMetadata: Metadata | undefined = undefined
  streams: HandlerStreams | undefined = undefined
  private input: Checked | Promise<Checked> | undefined = undefined
  /** The output as it was handed over, where middleware delays the reply. */
  private captured: CapturedOutput | undefined = undefined
  private waitingReply: PendingMessage | undefined = undefined
  private endListeners: (() => void)[] | undefined = undefined
  private place: QueuePlace | undefined = undefined
  private handlerStart: HandlerStart | undefined = undefined

  constructor(
    private readonly running: RunningCalls,
    readonly method: ServedMethod,
    readonly id: number,
    /** What a one-way message takes of its window. */
    private readonly credit: number,
    readonly heldBytes: number,
  ) {
    this.spec = method.spec
    this.host = running.host
  }

  get peer(): Peer {
    return this.options?.peer ?? this.host.peer
  }

  get signal(): CallSignal {
    this.ownSignal ??= new CallSignal()
    return this.ownSignal
  }

  get timeoutMs(): number {
    return this.options?.timeoutMs || Infinity
  }

  arrive(payload: ReceivedPayload, options: ReceivedOptions | undefined): void {
    this.payload = payload
    this.options = options
    if (options !== undefined && options.timeoutMs > 0) this.deadline = this.running.arrivalTime + options.timeoutMs
    this.blocks = payload.blocks?.claim()
    this.running.onArrived(this)
    if (this.spec.streams) this.openStreams()
  }

  waitIn(place: QueuePlace): void {
    this.place = place
    this.outlivePayload()
  }

  start(): void {
    const { middleware } = this.host.endpoint
    forkContext().runInAsyncScope(middleware.run, middleware, this)
    if (!this.isOver) this.timeHandler()
    this.outlivePayload()
  }

  shed(): void {
    const refusal = this.running.overloaded
    refusal.send(this.host, this.id)
    this.end(refusal.error, true)
  }

  readMetadata(): Metadata {
    this.metadata ??= this.options?.metadata ?? {}
    return this.metadata
  }

  async readInput(): Promise<unknown> {
    if (this.spec.streamsInput) return undefined
    const input = await this.decodeOnce()
    if (input.error !== undefined) throw input.error
    return input.value
  }

  readOutput(): unknown {
    return this.captured === undefined ? this.output : this.captured.read()
  }

  writeOutput(output: unknown): void {
    this.isAnswered = true
    if (this.id === 0 || this.isOver) discardMoves(output)
    else this.captureOutput(output)
  }

  clearOutput(): void {
    this.output = undefined
    this.isAnswered = false
    this.dropCaptured()
  }

  runCore(outcome: Outcome): void {
    if (this.isOver) {
      outcome.fail(this.whyOver())
      return
    }
    this.outcome = outcome
    const input = this.decodeOnce()
    if (isPending(input)) this.awaitInput(input)
    else this.runHandler(input)
  }

  /** Sends the reply. */
  succeed(): void {
    if (this.isOver) return
    let waiting: PendingMessage | undefined
    try {
      if (this.id !== 0) waiting = this.sendReply()
    } catch (cause) {
      this.fail(this.unsendable(cause))
      return
    }
    if (waiting === undefined) this.end(undefined, false)
    else this.endOnceSent(waiting)
  }

  /** Sends the error. */
  fail(thrown: unknown): void {
    const { host, spec } = this
    if (this.isOver) {
      const followsCancellation = thrown instanceof RpcError || (thrown as Error | undefined)?.name === 'AbortError'
      if (followsCancellation || wasLogged(thrown)) return
      host.logger.error({ method: spec.name, err: thrown }, 'A handler failed after its call had ended.')
      return
    }
    const error = toPublicError(thrown, spec, host)
    if (this.id !== 0) {
      try {
        this.sendMetadata()
      } catch (err) {
        host.logger.error({ method: spec.name, err }, "A reply's metadata cannot be sent.")
      }
      sendFailure(host, this.id, error, spec)
    } else if (error === thrown) host.logger.warn({ method: spec.name, err: error }, 'A one-way message failed.')
    // Middleware can fail a call whose handler still runs.
    this.end(error, this.outcome !== undefined)
  }

  /** Sends the whole of the reply's metadata, if it has changed. Throws if it cannot travel. */
  sendMetadata(): void {
    if (this.replyMetadata === undefined || isDeepStrictEqual(this.replyMetadata, this.sentMetadata ?? {})) return
    const what = `The reply metadata of ${this.spec.name}`
    const metadata = copyMetadata(this.replyMetadata, what)
    this.host.sender.sendMetadata(this.id, metadata, what)
    this.sentMetadata = metadata
  }

  onEnd(listener: () => void): void {
    const run = bindToContext(() => runListener(this.host.logger, 'An onEnd listener', listener, this.spec.name))
    if (this.isOver) queueMicrotask(run)
    else if (this.endListeners === undefined) this.endListeners = [run]
    else this.endListeners.push(run)
  }

  onCancel(isPastDeadline: boolean): void {
    const { name } = this.spec
    if (isPastDeadline) this.end(new RpcError('DEADLINE_EXCEEDED', `The call ${name} ran out of time.`), true)
    else this.end(new RpcError('CANCELLED', `The caller cancelled ${name}.`), true)
  }

  onConnectionLost(cause: RpcError): void {
    const message = `The call ${this.spec.name} lost its connection. ${cause.message}`
    this.end(new RpcError('CANCELLED', message, { cause }), true)
  }

  expire(): void {
    this.abort(timedOut(this.spec.labels.call, this.timeoutMs))
  }

  /** Ends the call from this side while its handler may still run. */
  abort(error: RpcError): void {
    if (this.isOver) return
    this.waitingReply?.drop()
    if (this.id !== 0) sendFailure(this.host, this.id, error, this.spec)
    this.end(error, true)
  }

  private openStreams(): void {
    this.streams = new HandlerStreams(this, this.host, this.options?.streamWindowBytes)
    if (this.spec.streamsInput) this.input = this.streams.openInput(this.method.input)
  }

  private timeHandler(): void {
    // How long a stream lasts is up to its peer, and says nothing about load.
    if (this.handlerState === 'finished' || this.streams !== undefined || this.method.batcher !== undefined) return
    const isTimed = this.deadline !== Infinity
    const now = !isTimed ? undefined : this.place === undefined ? this.running.arrivalTime : performance.now()
    this.handlerStart = this.method.backlog.enter(now)
  }

  /** The payload's memory is about to be reused. */
  private outlivePayload(): void {
    if (this.isListed || this.isOver) return
    this.payload = this.input === undefined ? this.payload?.copy() : undefined
    this.running.list(this)
  }

  private decodeOnce(): Checked | Promise<Checked> {
    const { payload } = this
    let { input } = this
    if (input === undefined) {
      this.payload = undefined
      input = payload === undefined ? { error: this.whyOver() } : this.method.input.read(payload)
    } else if (isPending(input)) return input
    this.input = isPending(input) || this.running.isValidating ? this.running.inTurn(this, input) : input
    return this.input
  }

  private awaitInput(input: Promise<Checked>): void {
    input.then((checked) => this.runHandler(checked))
  }

  private runHandler(input: Checked): void {
    if (this.isOver) return
    if (input.error !== undefined) {
      this.takeOutcome()?.fail(input.error)
      return
    }
    let result: unknown
    this.handlerState = 'running'
    try {
      result = this.spec.streamsOutput ? this.runStreaming(input.value) : this.method.handler(input.value, this.view)
      if (isThenable(result)) {
        this.awaitHandler(result)
        return
      }
    } catch (thrown) {
      this.onHandlerFailed(thrown)
      return
    }
    this.onResult(result)
  }

  private runStreaming(input: unknown): Promise<void> {
    return (this.streams as HandlerStreams).run(() => this.method.handler(input, this.view))
  }

  private awaitHandler(result: PromiseLike<unknown>): void {
    Promise.resolve(result).then(
      (value) => this.onResult(value),
      (thrown) => this.onHandlerFailed(thrown),
    )
  }

  /** A handler that outlives its call still takes up room on the connection until here. */
  private onHandlerSettled(): void {
    this.handlerState = 'finished'
    if (this.isOver) this.releaseAbandoned()
  }

  private releaseAbandoned(): void {
    this.running.abandonedHandlers--
    this.release(this.ownSignal?.isFollowed === true)
  }

  private onHandlerFailed(thrown: unknown): void {
    this.onHandlerSettled()
    const outcome = this.takeOutcome() ?? this
    if (outcome !== this) copyErrorData(thrown, this.spec, this.host.sender)
    outcome.fail(thrown)
  }

  private onResult(result: unknown): void {
    this.onHandlerSettled()
    const outcome = this.takeOutcome()
    if (this.id === 0) discardIfMoved(result)
    else if (outcome === undefined) discardMoves(result)
    else if (outcome === this) this.output = result
    else if (!this.spec.streamsOutput && !this.tryCaptureOutput(result, outcome)) return
    outcome?.succeed()
  }

  private tryCaptureOutput(output: unknown, middleware: Outcome): boolean {
    try {
      this.captureOutput(output)
      return true
    } catch (error) {
      middleware.fail(error)
      return false
    }
  }

  /** Encodes the output now, so that middleware sees a failure, and later changes to the value have no effect. */
  private captureOutput(output: unknown): void {
    let captured: CapturedOutput
    try {
      captured = CapturedOutput.of(this.spec.output.encoding, output, this.host.sender)
    } catch (cause) {
      discardMoves(output)
      throw this.unsendable(cause)
    }
    this.dropCaptured()
    this.output = output
    this.captured = captured
    this.moves = captured.moves?.and(this.moves) ?? this.moves
    // A getter in the output may have ended the call.
    if (this.isOver) this.moves?.discard()
  }

  private sendReply(): PendingMessage | undefined {
    const { spec, captured } = this
    const { sender } = this.host
    const output = spec.streamsOutput ? noBody : captured === undefined ? this.output : captured.latest
    try {
      if (this.replyMetadata !== undefined) this.sendMetadata()
      if (sender.isOverLimit) throw sender.overLimit()
      return sender.sendReply(this.id, spec.output.encoding.write, output, this.running.calls === 1)
    } catch (cause) {
      discardMoves(output)
      throw cause
    }
  }

  private endOnceSent(reply: PendingMessage): void {
    // The message has a copy, and only that counts against the memory budget.
    this.output = undefined
    this.waitingReply = reply
    reply.onSettled = shortLived((error) => {
      if (error === undefined) this.end(undefined, false)
      else if (this.host.closedBy === undefined) this.fail(this.unsendable(error))
    })
  }

  /** The outcome is notified only once, although a result can cross a cancellation. */
  private takeOutcome(): Outcome | undefined {
    const { outcome } = this
    this.outcome = undefined
    return outcome
  }

  private end(error: RpcError | undefined, isCancelled: boolean): void {
    if (this.isOver) return
    this.isOver = true
    this.payload = undefined
    this.waitingReply?.drop()
    this.place?.leave()
    this.running.onEnded(this, error)
    if (this.handlerState === 'running') this.running.abandonedHandlers++
    else this.release(isCancelled)
    if (isCancelled || this.streams !== undefined || this.endListeners !== undefined)
      this.notifyOfEnd(error, isCancelled)
  }

  private notifyOfEnd(error: RpcError | undefined, isCancelled: boolean): void {
    this.streams?.close(error ?? this.hasEnded())
    if (isCancelled) {
      // `next` does not wait for the handler of a call that has been cancelled.
      this.takeOutcome()?.fail(error)
      this.signal.cancel(error as RpcError)
    }
    if (this.endListeners !== undefined) for (const listener of this.endListeners) listener()
  }

  /** The call is over, and its handler has finished. */
  private release(wasCutShort: boolean): void {
    this.running.onReleased(this, this.credit)
    this.streams?.release()
    if (this.handlerStart !== undefined) this.method.backlog.leave(this.handlerStart, this, wasCutShort)
    this.blocks?.release()
    this.moves?.discard()
    this.dropCaptured()
  }

  private dropCaptured(): void {
    this.captured?.release()
    this.captured = undefined
  }

  private unsendable(cause: unknown): RpcError {
    return unsendableOutput(this.spec, cause, this.host)
  }

  private whyOver(): RpcError {
    return this.ownSignal?.cancelledBy ?? this.hasEnded()
  }

  private hasEnded(): RpcError {
    return new RpcError('FAILED_PRECONDITION', `The call ${this.spec.name} has ended.`)
  }
}
keepOutOfLogs(IncomingCall)
keepShapeOf(IncomingCall)
