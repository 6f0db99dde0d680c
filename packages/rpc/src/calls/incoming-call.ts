import {
  type Frame,
  FrameFlag,
  FrameType,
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
import { claimMoves, type Moves } from '../memory/move.js'
import { bindToContext, forkContext, runListener } from '../support/callbacks.js'
import { wasLogged } from '../support/nested-errors.js'
import { isThenable } from '../support/promises.js'
import { capture, type Encoded, noBody } from '../wire/encoded.js'
import type { Message } from '../wire/message.js'
import { type Checked, isPending } from '../wire/payload-reader.js'
import type { BatchState } from './batching/batch-entry.js'
import { canCopy, copyOf } from './batching/captured-copy.js'
import { type CallPrefix, readCallPrefix } from './call-prefix.js'
import { CallSignal } from './call-signal.js'
import { type CallRecord, HandlerCallView } from './call-view.js'
import { sendFailure, toPublicError, unexpectedFrame, unsendableOutput } from './failure.js'
import { HandlerStreams } from './handler-streams.js'
import { sendReplyMetadata } from './metadata.js'
import type { ServedMethod } from './method-bindings.js'
import type { ChainedCall, Outcome } from './middleware.js'
import type { HandlerState, RunningCall, RunningCalls, ServingHost } from './running-calls.js'

/**
 * A call of any kind on its handler's side, from top to bottom: frame, middleware, decoding, handler, reply. A one-way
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
  private output: unknown = undefined
  /** Notified when the handler finishes: the innermost middleware, or this call if there is none. */
  private outcome: Outcome | undefined = undefined
  private ownSignal: CallSignal | undefined = undefined
  /** Undefined once the input is decoded. */
  private frame: Frame | undefined = undefined
  private prefix: CallPrefix | undefined = undefined
  private sentMetadata: Metadata | undefined = undefined
  private streams: HandlerStreams | undefined = undefined
  private input: Checked | Promise<Checked> | undefined = undefined
  /** The output as it was when the handler returned, where middleware delays the reply. */
  private captured: Encoded | undefined = undefined
  private waitingReply: Message | undefined = undefined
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
    return this.host.peer
  }

  get signal(): CallSignal {
    this.ownSignal ??= new CallSignal()
    return this.ownSignal
  }

  get timeoutMs(): number {
    return this.prefix?.timeoutMs || Infinity
  }

  /** Throws a protocol error, having counted nothing, if the options are malformed. */
  arrive(frame: Frame): void {
    this.frame = frame
    if ((frame.flags & FrameFlag.options) !== 0) this.readPrefix(frame)
    this.blocks = frame.blocks?.claim()
    this.running.onArrived(this)
    if (this.spec.streams) this.openStreams()
  }

  waitIn(place: QueuePlace): void {
    this.place = place
    this.outliveFrame()
  }

  start(): void {
    const { middleware } = this.host.endpoint
    forkContext().runInAsyncScope(middleware.run, middleware, this)
    if (!this.isOver) this.timeHandler()
    this.outliveFrame()
  }

  shed(): void {
    const refusal = this.running.overloaded
    refusal.send(this.host, this.id)
    this.end(refusal.error, true)
  }

  readMetadata(): Metadata {
    this.metadata ??= this.prefix?.metadata ?? {}
    return this.metadata
  }

  async readInput(): Promise<unknown> {
    if (this.spec.streamsInput) return undefined
    const input = await this.decodeOnce()
    if (input.error !== undefined) throw input.error
    return input.value
  }

  /** Whoever has the value can change it, as when it takes out a field, so it is encoded again. */
  readOutput(): unknown {
    const { captured } = this
    const { encoding } = this.spec.output
    // The next batch may overwrite the buffers of this one's results while middleware still has them.
    if (this.batchState === 'taken' && captured !== undefined && canCopy(captured, encoding)) {
      this.output = copyOf(captured, encoding, this.host.source)
    }
    this.dropCaptured()
    return this.output
  }

  writeOutput(output: unknown): void {
    this.addMoves(claimMoves(output))
    this.output = output
    this.isAnswered = true
    this.dropCaptured()
  }

  clearOutput(): void {
    this.output = undefined
    this.isAnswered = false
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
    let waiting: Message | undefined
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

  /** Throws if it cannot travel. */
  sendMetadata(): void {
    if (this.replyMetadata === undefined) return
    this.sentMetadata = sendReplyMetadata(this.host, this, this.replyMetadata, this.sentMetadata)
  }

  onEnd(listener: () => void): void {
    const run = bindToContext(() => runListener(this.host.logger, 'An onEnd listener', listener, this.spec.name))
    if (this.isOver) queueMicrotask(run)
    else if (this.endListeners === undefined) this.endListeners = [run]
    else this.endListeners.push(run)
  }

  onFrame(frame: Frame): void {
    const { name } = this.spec
    if (frame.type !== FrameType.cancel) {
      if (this.streams?.onFrame(frame) !== true) throw unexpectedFrame(frame, this.spec)
    } else if ((frame.flags & FrameFlag.deadline) === 0) {
      this.end(new RpcError('CANCELLED', `The caller cancelled ${name}.`), true)
    } else this.end(new RpcError('DEADLINE_EXCEEDED', `The call ${name} ran out of time.`), true)
  }

  onConnectionLost(cause: RpcError): void {
    const message = `The call ${this.spec.name} lost its connection. ${cause.message}`
    this.end(new RpcError('CANCELLED', message, { cause }), true)
  }

  expire(): void {
    this.abort(timedOut(this.spec.labels.call, (this.prefix as CallPrefix).timeoutMs))
  }

  /** Ends the call from this side while its handler may still run. */
  abort(error: RpcError): void {
    if (this.isOver) return
    this.waitingReply?.drop()
    if (this.id !== 0) sendFailure(this.host, this.id, error, this.spec)
    this.end(error, true)
  }

  private readPrefix(frame: Frame): void {
    const prefix = readCallPrefix(frame, this.host.terms.maxMetadataBytes)
    this.prefix = prefix
    // The sender of a one-way message counts it as delivered, so no deadline may end it here.
    if (this.id === 0) prefix.timeoutMs = 0
    if (prefix.timeoutMs > 0) this.deadline = this.running.arrivalTime + prefix.timeoutMs
  }

  private openStreams(): void {
    this.streams = new HandlerStreams(this, this.host, this.prefix?.streamWindowBytes)
    if (this.spec.streamsInput) this.input = this.streams.openInput(this.method.input)
  }

  private timeHandler(): void {
    // How long a stream lasts is up to its peer, and says nothing about load.
    if (this.handlerState === 'finished' || this.streams !== undefined || this.method.batcher !== undefined) return
    const isTimed = this.deadline !== Infinity
    const now = !isTimed ? undefined : this.place === undefined ? this.running.arrivalTime : performance.now()
    this.handlerStart = this.method.backlog.enter(now)
  }

  /** The frame's memory is about to be reused. */
  private outliveFrame(): void {
    if (this.isListed || this.isOver) return
    this.frame = this.input === undefined ? this.frame?.copy() : undefined
    this.running.list(this)
  }

  private decodeOnce(): Checked | Promise<Checked> {
    const { frame } = this
    let { input } = this
    if (input === undefined) {
      this.frame = undefined
      input = frame === undefined ? { error: this.whyOver() } : this.method.input.read(frame)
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
    outcome.fail(thrown)
  }

  private onResult(result: unknown): void {
    this.addMoves(claimMoves(result))
    this.onHandlerSettled()
    const outcome = this.takeOutcome()
    if (outcome === undefined) return
    const hasOutput = this.id !== 0 && !this.spec.streamsOutput
    if (hasOutput) this.output = result
    if (hasOutput && outcome !== this) this.captureOutput(outcome)
    else outcome.succeed()
  }

  /** Now, so that middleware sees a failure, and later changes to the value have no effect. */
  private captureOutput(middleware: Outcome): void {
    const { outbox } = this.host
    try {
      this.captured = capture(this.spec.output.encoding, this.output, outbox.maxDepth)
      outbox.check(this.captured)
    } catch (cause) {
      middleware.fail(this.unsendable(cause))
      return
    }
    middleware.succeed()
  }

  private addMoves(moves: Moves | undefined): void {
    if (moves !== undefined) this.moves = moves.and(this.moves)
  }

  private sendReply(): Message | undefined {
    const { spec } = this
    const { outbox } = this.host
    if (this.replyMetadata !== undefined) this.sendMetadata()
    if (outbox.isOverLimit) throw outbox.overLimit()
    const output = spec.streamsOutput ? noBody : (this.captured ?? this.output)
    const waiting = outbox.send(FrameType.reply, 0, 0, this.id, spec.output.encoding, output)
    if (this.running.calls === 1) outbox.flushNow()
    else outbox.flushSoon()
    return waiting
  }

  private endOnceSent(reply: Message): void {
    this.waitingReply = reply
    reply.onSettled = shortLived((error) => {
      if (error === undefined) this.end(undefined, false)
      else if (this.host.closedBy === undefined) this.fail(this.unsendable(error))
    })
  }

  /** Only the first end of the core counts: a result can cross a cancellation. */
  private takeOutcome(): Outcome | undefined {
    const { outcome } = this
    this.outcome = undefined
    return outcome
  }

  private end(error: RpcError | undefined, isCancelled: boolean): void {
    if (this.isOver) return
    this.isOver = true
    this.frame = undefined
    this.waitingReply?.drop()
    this.place?.leave()
    this.running.onEnded(this, error)
    if (this.handlerState === 'running') this.running.abandonedHandlers++
    else this.release(isCancelled)
    if (isCancelled || this.streams !== undefined || this.endListeners !== undefined) this.tellOfEnd(error, isCancelled)
  }

  private tellOfEnd(error: RpcError | undefined, isCancelled: boolean): void {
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
