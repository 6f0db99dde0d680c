import { keepOutOfLogs, keepShapeOf, type MessageBlocks, msUntil, RpcError, shortLived } from '@rdma-rpc/core'
import type { CallOptions, Metadata } from '../api/calls.js'
import type { Peer } from '../api/peer.js'
import type { MethodSpec } from '../contract/method-spec.js'
import { claimMoves, discardMoves, type Moves } from '../memory/move.js'
import { capture, type Encoded, noBody } from '../messages/encoded.js'
import { type Checked, isPending, type PayloadReader } from '../messages/payload-reader.js'
import type { ReceivedFailure, ReceivedPayload } from '../messages/received.js'
import type { PendingMessage, SentOptions } from '../messages/sender.js'
import type { QueuedItem } from '../streams/send-window.js'
import { fromCall } from '../support/nested-errors.js'
import { keepResolvers, rejectNextTurn, resolvers } from '../support/promises.js'
import { CallSignal } from './call-signal.js'
import { type CallRecord, CallView } from './call-view.js'
import type { Caller, OpenCall } from './caller.js'
import { CallerOptions } from './caller-options.js'
import { CallerStreams } from './caller-streams.js'
import { connectionLost, decodeFailure, unsendable } from './failure.js'
import type { ChainedCall, Outcome } from './middleware.js'
import { mayPassWithTime, Retries } from './retries.js'
import type { Router } from './router.js'

/** A call of any kind on its caller's side, from top to bottom: options, middleware, attempts, answer. */
export class OutgoingCall implements CallRecord, ChainedCall, OpenCall {
  peer: Peer | undefined = undefined
  isOver = false
  isAnswered = false
  replyMetadata: Metadata | undefined = undefined
  /** The blocks that came with a single output. */
  private blocks: MessageBlocks | undefined = undefined
  /** The blocks that were moved in a single input. */
  private moves: Moves | undefined = undefined
  private output: unknown = undefined
  /** Notified when the answer arrives: the innermost middleware, or this call if there is none. */
  private outcome: Outcome | undefined = undefined
  private ownSignal: CallSignal | undefined = undefined
  private resolve: ((value: unknown) => void) | undefined = undefined
  private reject: ((error: unknown) => void) | undefined = undefined
  private ownView: CallView | undefined = undefined
  private options: CallerOptions | undefined = undefined
  streams: CallerStreams | undefined = undefined
  private retries: Retries | undefined = undefined
  /** Undefined until the argument is encoded. `noBody` if it went straight into the link. */
  private body: Encoded | undefined = undefined
  private wasEncoded = false

  // These belong to the current attempt.
  id = 0
  private caller: Caller | undefined = undefined
  private reader: PayloadReader | undefined = undefined
  private waiting: PendingMessage | undefined = undefined
  private queuedOneway: QueuedItem | undefined = undefined

  constructor(
    private readonly router: Router,
    readonly spec: MethodSpec,
    private argument: unknown,
  ) {}

  get view(): CallView {
    this.ownView ??= new CallView(this)
    return this.ownView
  }

  get signal(): CallSignal {
    this.ownSignal ??= new CallSignal()
    return this.ownSignal
  }

  get deadline(): number {
    return this.options?.cancellation?.deadline ?? Infinity
  }

  /** A handler may throw DEADLINE_EXCEEDED with time left, and a stream's deadline may be its usual end. */
  get blamesServerForTimeout(): boolean {
    const wasEndedHere = this.outcome === undefined
    return (wasEndedHere || msUntil(this.deadline) < 1) && !this.retries?.wasSentLate && !this.streams?.wasAnswered
  }

  /** Returns the stream of a method with streamed output, and a promise for any other. It never throws. */
  start(options: CallOptions | undefined): unknown {
    const { counts, middleware } = this.router.endpoint
    const returned = this.spec.streams ? this.openStreams() : this.createPromise()
    counts.calls++
    const { argument } = this
    try {
      this.streams?.takeSource(argument)
      if (options !== undefined) this.ownOptions.take(this, options)
      middleware.run(this)
      // Whatever has delayed the call, a later change to the argument must have no effect.
      if (this.body === undefined) this.captureArgument()
    } catch (error) {
      this.failToStart(error)
    }
    if (this.options !== undefined) this.options.isStarting = false
    if (!this.wasEncoded && this.streams?.hasSource !== true) discardMoves(argument)
    return returned
  }

  readMetadata(): Metadata {
    return this.ownOptions.readMetadata()
  }

  async readInput(): Promise<unknown> {
    return this.spec.streamsInput ? undefined : this.argument
  }

  readOutput(): unknown {
    return this.output
  }

  writeOutput(output: unknown): void {
    this.output = output
    this.isAnswered = true
  }

  clearOutput(): void {
    this.output = undefined
    this.isAnswered = false
  }

  runCore(outcome: Outcome): void {
    if (this.isOver) outcome.fail(this.ownSignal?.cancelledBy ?? this.cancelled())
    else {
      this.outcome = outcome
      this.attempt()
    }
  }

  onReplyMetadata(metadata: Metadata): void {
    this.replyMetadata = metadata
    this.options?.onReplyMetadata(metadata, this.router.endpoint.settings.logger, this.spec.name)
  }

  onReply(output: ReceivedPayload): void {
    this.endAttempt(undefined)
    if (!this.spec.streamsOutput) this.blocks = output.blocks?.claim()
    const result = this.spec.streamsOutput ? noResult : (this.reader as PayloadReader).readIsolated(output)
    if (isPending(result)) this.awaitAnswer(result)
    else this.onAnswer(result)
  }

  onFailure(failure: ReceivedFailure): void {
    const error = decodeFailure(failure, this.spec, (this.caller as Caller).host.source)
    const retryOrFail = (error: RpcError): void => {
      if (!this.retry(error, failure.neverRan, false)) this.onAnswer({ error })
    }
    this.endAttempt(error instanceof Promise ? undefined : error)
    if (error instanceof Promise) error.then(retryOrFail)
    else retryOrFail(error)
  }

  /** Called when the call's signal, deadline or parent cancels it. */
  onCancelled(error: RpcError): void {
    if (error.code === 'CANCELLED') this.streams?.output?.fail(fromCall(error), true)
    this.abort(error)
  }

  onAccepted(): void {
    this.resolve?.(this.streams?.output)
  }

  onConnectionLost(cause: RpcError): void {
    const neverRan = this.isUnsent
    const error = connectionLost(this.spec, cause)
    this.endAttempt(error)
    if (!this.retry(error, neverRan, true)) this.takeOutcome()?.fail(error)
  }

  abort(error: RpcError): void {
    if (this.isOver || this.ownSignal?.cancelledBy !== undefined) return
    // Middleware that is not waiting for `next` cannot pass the error on.
    const outcome = this.takeOutcome() ?? this
    this.cancelAttempt(error)
    this.signal.cancel(error)
    outcome.fail(error)
  }

  succeed(): void {
    if (!this.end(false)) return
    const items = this.streams?.output
    items?.complete()
    this.resolve?.(items ?? this.output)
  }

  fail(thrown: unknown): void {
    if (!this.end(true)) return
    this.blocks?.release()
    // Middleware can throw while the call is still under way.
    const outcome = this.takeOutcome()
    if (outcome !== undefined) {
      const error = this.cancelled()
      this.cancelAttempt(error)
      outcome.fail(error)
    }
    this.streams?.output?.fail(fromCall(thrown))
    this.reject?.(fromCall(thrown))
  }

  private createPromise(): Promise<unknown> {
    const promise = new Promise(keepResolvers)
    this.resolve = resolvers.resolve
    this.reject = resolvers.reject
    return promise
  }

  private openStreams(): unknown {
    const { shape, streamsInput, streamsOutput } = this.spec
    this.streams = new CallerStreams(this, this.router.endpoint.settings.logger)
    if (streamsInput) this.body = noBody
    return streamsOutput && shape !== 'channel' ? this.streams.output : this.createPromise()
  }

  private failToStart(error: unknown): void {
    if (this.ownView === undefined) this.fail(error)
    else this.abort(error as RpcError)
  }

  private captureArgument(): void {
    this.body = noBody
    if (this.isOver) return
    try {
      this.body = capture(this.spec.input.encoding.write, this.argument, this.router.endpoint.settings.maxDepth)
      this.onEncoded(this.body.spans)
    } catch (cause) {
      throw this.unsendable(cause)
    }
  }

  private onEncoded(spans: readonly object[] | undefined): void {
    this.wasEncoded = true
    if (spans === undefined) return
    this.moves ??= claimMoves(spans)
    // A getter in the argument may have ended the call.
    if (this.isOver) this.moves?.discard()
  }

  /** `chosen` is the connection that had room for a call that waited. */
  private attempt(chosen?: Caller): void {
    const { router } = this
    try {
      if (this.body === undefined && (router.needsEncoded || this.options?.retries)) this.captureArgument()
      // A getter in the argument may have cancelled the call.
      if (this.outcome === undefined) return
      const caller = chosen ?? router.pick(this.spec, this.body?.home)
      if (caller === undefined) this.waitForServer()
      else this.send(caller)
    } catch (error) {
      this.onAttemptThrew(error)
    }
  }

  private waitForServer(): void {
    const { body = noBody, ownRetries } = this
    if (!this.router.isFull?.(this.spec, body.home)) this.attemptAfter(ownRetries.afterNoConnection())
    else if (this.outcome !== undefined) ownRetries.waitForRoom(body, (caller) => this.attempt(caller))
  }

  private onAttemptThrew(error: unknown): void {
    this.endAttempt(error as RpcError)
    this.body ??= noBody
    if (mayPassWithTime(error)) this.attemptAfter(rejectNextTurn(error))
    else this.takeOutcome()?.fail(error)
  }

  private get ownOptions(): CallerOptions {
    this.options ??= new CallerOptions()
    return this.options
  }

  private get ownRetries(): Retries {
    this.retries ??= new Retries(this.router, this.spec, this.options)
    return this.retries
  }

  /** A pause that rejects ends the call. */
  private attemptAfter(pause: Promise<void>): void {
    pause.then(
      () => this.outcome && this.attempt(),
      (error) => this.takeOutcome()?.fail(error),
    )
  }

  private send(caller: Caller): void {
    const { spec, body } = this
    const { host } = caller
    const input = body === undefined ? this.argument : body
    if (body === undefined) this.body = noBody
    this.peer = host.peer
    if (host.sender.isOverLimit) throw host.sender.overLimit()
    // Only middleware can ask for the argument again.
    if (this.ownView === undefined) this.argument = undefined
    const options = this.options?.toSend(spec)
    if (spec.shape === 'oneway') this.sendOneway(caller, input, options)
    else this.sendCall(caller, input, options)
  }

  private sendCall(caller: Caller, input: unknown, options: SentOptions | undefined): void {
    const { spec, streams } = this
    const method = caller.methods.get(spec)
    const id = caller.nextId()
    streams?.attach(caller.host, id, method.output, this.options?.windowBytes)
    this.id = id
    this.caller = caller
    this.reader = method.output
    caller.calls.add(this)
    let waiting: PendingMessage | undefined
    try {
      waiting = caller.host.sender.sendCall(
        id,
        method.id,
        spec.input.encoding.write,
        input,
        options,
        caller.calls.size === 1,
      )
    } catch (cause) {
      throw this.unsendable(cause)
    }
    this.wasEncoded = true
    this.waiting = waiting
    if (waiting !== undefined) this.watchSending(waiting)
    // A getter in the argument has cancelled the call.
    if (this.caller === undefined) this.cancelAtPeer(caller, false)
    streams?.startSource()
  }

  private watchSending(message: PendingMessage): void {
    message.onSettled = shortLived((error) => this.onSendingSettled(error))
  }

  private sendOneway(caller: Caller, input: unknown, options: SentOptions | undefined): void {
    const { id } = caller.methods.get(this.spec)
    let queued: QueuedItem | undefined
    try {
      queued = caller.oneways.send(this.spec.input.encoding.write, input, id, options)
    } catch (cause) {
      throw this.unsendable(cause)
    }
    this.onEncoded(queued?.spans)
    if (queued === undefined) this.takeOutcome()?.succeed()
    else {
      this.caller = caller
      this.queuedOneway = queued
      queued.listener = shortLived((error) => {
        const { closedBy } = caller.host
        if (error !== undefined && closedBy !== undefined) this.onConnectionLost(closedBy)
        else if (error !== undefined) this.onSendingSettled(error)
        else {
          this.endAttempt(undefined)
          this.takeOutcome()?.succeed()
        }
      })
    }
  }

  /** A connection that has closed tells its calls itself. */
  private onSendingSettled(cause: RpcError | undefined): void {
    if (cause === undefined || this.caller?.host.closedBy !== undefined) return
    const error = this.unsendable(cause)
    this.endAttempt(error)
    this.takeOutcome()?.fail(error)
  }

  private awaitAnswer(validation: Promise<Checked>): void {
    validation.then((checked) => this.onAnswer(checked))
  }

  /** The call's reply or error has arrived, and is validated. */
  private onAnswer(answer: Checked): void {
    if (this.options?.awaitsReplyMetadata && this.outcome !== undefined) this.onReplyMetadata({})
    const outcome = this.takeOutcome()
    if (answer.error !== undefined) {
      this.blocks?.release()
      outcome?.fail(answer.error)
    } else if (outcome !== undefined) {
      this.output = answer.value
      outcome.succeed()
    }
  }

  /** Returns whether another attempt follows. A region is valid on its own connection only. */
  private retry(error: RpcError, neverRan: boolean, hasLostConnection: boolean): boolean {
    const isSpent = this.streams?.isRepeatable === false || this.moves?.haveLeft === true
    if (this.outcome === undefined || this.body?.home !== undefined || isSpent) return false
    const pause = this.ownRetries.afterFailure(error, neverRan, hasLostConnection)
    if (pause !== undefined) this.attemptAfter(pause)
    return pause !== undefined
  }

  private get isUnsent(): boolean {
    return this.id === 0 || (this.waiting !== undefined && this.waiting.state !== 'sent')
  }

  private cancelAttempt(error: RpcError): void {
    const { caller, queuedOneway } = this
    this.retries?.stop()
    if (caller === undefined) return
    if (queuedOneway !== undefined) caller.oneways.withdraw(queuedOneway)
    this.endAttempt(error)
    this.cancelAtPeer(caller, error.code === 'DEADLINE_EXCEEDED')
  }

  /** Tells the handler that the call is cancelled, unless it has not left yet. */
  private cancelAtPeer(caller: Caller, isPastDeadline: boolean): void {
    if (this.isUnsent) this.waiting?.drop()
    else caller.host.sender.sendCancel(this.id, isPastDeadline)
  }

  private endAttempt(error: RpcError | undefined): void {
    const { caller } = this
    if (caller === undefined) return
    this.caller = undefined
    this.waiting?.drop()
    caller.remove(this, error)
    this.streams?.detach(error)
  }

  /** The outcome is notified only once, although a result can cross a cancellation. */
  private takeOutcome(): Outcome | undefined {
    const { outcome } = this
    this.outcome = undefined
    return outcome
  }

  private end(failed: boolean): boolean {
    if (this.isOver) return false
    this.isOver = true
    this.router.endpoint.counts.end(failed)
    this.options?.cancellation?.stop()
    this.streams?.close()
    this.moves?.discard()
    this.body?.release()
    this.body = noBody
    return true
  }

  private unsendable(cause: unknown): RpcError {
    return unsendable(`The input of ${this.spec.name}`, cause)
  }

  private cancelled(): RpcError {
    return new RpcError('CANCELLED', `The call ${this.spec.name} was cancelled.`)
  }
}
keepOutOfLogs(OutgoingCall)
keepShapeOf(OutgoingCall)

const noResult: Checked = { value: undefined, error: undefined }
