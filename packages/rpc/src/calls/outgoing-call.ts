import { AsyncResource } from 'node:async_hooks'
import {
  Cancellation,
  callOptionNames,
  checkFlag,
  checkInteger,
  checkOptionNames,
  isRecord,
  messageOf,
  RpcError,
} from '@rdma-rpc/core'
import type { CallInfo, CallOptions, Metadata } from '../api/calls.js'
import type { Peer } from '../api/peer.js'
import type { MethodSpec } from '../contract/method-spec.js'
import { maxWindowBytes } from '../endpoints/settings.js'
import { ChannelStream } from '../streams/channel-stream.js'
import type { ItemSender } from '../streams/item-sender.js'
import { ItemStream, type StreamOwner } from '../streams/item-stream.js'
import { checkSource, discardSource, pump, type Source } from '../streams/source.js'
import { capture, noBody } from '../wire/encoded.js'
import { CallContext } from './call-context.js'
import { Delivery, type DeliveryOwner } from './delivery.js'
import type { Exchange } from './exchange.js'
import { fromCall, unsendable } from './failure.js'
import { copyMetadata } from './metadata.js'
import { chainOf, runChain } from './middleware.js'
import type { Router } from './router.js'
import { outputOf } from './validation.js'

/** A call of any kind as its caller and the caller's middleware see it, from the argument to the outcome. */
export class OutgoingCall extends CallContext implements CallInfo, StreamOwner, DeliveryOwner {
  readonly side = 'caller'
  peer: Peer | undefined
  readonly output: ItemStream | undefined
  windowBytes: number | undefined
  // These four are private at run time too, so that a logger which takes a call's fields does not find them.
  readonly #router: Router
  readonly #options: CallOptions | undefined
  /** The streamed input, until something reads it. */
  #source: Source | undefined
  #delivery: Delivery | undefined
  private onMetadata: ((reply: Metadata) => void) | undefined
  private sawMetadata = false
  private isSettled = false
  private resolve: ((value: unknown) => void) | undefined
  private reject: ((error: unknown) => void) | undefined

  constructor(router: Router, spec: MethodSpec, options: CallOptions | undefined) {
    super(spec)
    this.#router = router
    this.#options = options
    const Output = spec.shape === 'channel' ? ChannelStream : ItemStream
    if (spec.streamsOutput) this.output = new Output(this, spec.output, outputOf(spec.name))
  }

  /** Returns the stream of a method with streamed output, and a promise for any other. It never throws. */
  start(input: unknown): unknown {
    const returned =
      this.output !== undefined && this.spec.shape !== 'channel'
        ? this.output
        : new Promise((resolve, reject) => {
            this.resolve = resolve
            this.reject = reject
          })
    this.#router.endpoint.tally.calls++
    try {
      this.run(this.prepare(input))
    } catch (error) {
      this.fail(error)
    }
    return returned
  }

  get sentMetadata(): Metadata | undefined {
    return this.extras?.metadata
  }

  abort(error: RpcError): void {
    if (this.isSettled || this.extras?.cancelledBy !== undefined) return
    const wasRunning = this.#delivery?.cancel(error) === true
    this.announceCancellation(error)
    // Middleware that has not called `next` cannot pass the error on.
    if (!wasRunning) this.fail(error)
  }

  onLeft(): void {
    this.abort(new RpcError('CANCELLED', `The call ${this.method} was cancelled, as its caller left the loop.`))
  }

  onAccepted(): void {
    this.resolve?.(this.output)
  }

  onReplyMetadata(metadata: Metadata): void {
    this.sawMetadata = true
    this.extra.replyMetadata = metadata
    this.#router.endpoint.guard('An onMetadata listener', () => this.onMetadata?.(metadata), this.method)
  }

  onAnswered(): void {
    if (this.onMetadata !== undefined && !this.sawMetadata) this.onReplyMetadata({})
  }

  /** Starts reading the source. Returns whether there is one, which no later attempt can read again. */
  onStarted(exchange: Exchange): boolean {
    const source = this.#source
    if (source === undefined) return false
    this.#source = undefined
    const sender = exchange.sender as ItemSender
    pump(source, sender, (error) => this.logCloseError(error)).then(
      () => exchange.endInput(),
      (cause) => {
        if (sender.window.closedBy !== undefined) return
        this.abort(new RpcError('CANCELLED', `The source of ${this.method} threw: ${messageOf(cause)}`, { cause }))
      },
    )
    return true
  }

  /** Everything that the user passed is captured here, before any middleware runs. */
  private prepare(input: unknown): Delivery {
    const { spec } = this
    const router = this.#router
    const options = this.#options === undefined ? {} : this.#options
    if (spec.streamsInput && spec.shape !== 'channel') this.#source = checkSource(input, `The input of ${spec.name}`)
    if (!isRecord(options))
      throw new RpcError('INVALID_ARGUMENT', `The options of ${spec.name} must be a plain object.`)
    const { metadata, onMetadata, signal, timeoutMs, parent, waitForReady, streamWindowBytes } =
      checkOptionNames<CallOptions>(spec.name, options, callOptionNames)
    if (waitForReady !== undefined) checkFlag(`The waitForReady of ${spec.name}`, waitForReady)
    if (streamWindowBytes !== undefined) {
      this.windowBytes = checkInteger(`The streamWindowBytes of ${spec.name}`, streamWindowBytes, 1, maxWindowBytes)
    }
    let body = noBody
    try {
      if (!spec.streamsInput) body = capture(spec.input.encoding, input, router.endpoint.settings.maxDepth)
    } catch (cause) {
      throw unsendable(`The input of ${spec.name}`, cause)
    }
    if (metadata !== undefined) this.extra.metadata = copyMetadata(metadata, `The metadata of ${spec.name}`)
    if (typeof onMetadata === 'function') this.onMetadata = AsyncResource.bind(onMetadata)
    else if (onMetadata !== undefined) {
      throw new RpcError('INVALID_ARGUMENT', `The onMetadata of ${spec.name} must be a function.`)
    }
    if (signal !== undefined || timeoutMs !== undefined || parent !== undefined) {
      this.extra.cancellation = new Cancellation({ signal, timeoutMs, parent }, `The call ${spec.name}`, (error) => {
        if (error.code === 'CANCELLED') this.output?.fail(fromCall(error), true)
        this.abort(error)
      })
    }
    this.#delivery = new Delivery(this, router, body, waitForReady === true)
    return this.#delivery
  }

  private run(delivery: Delivery): void {
    const chain = chainOf(this.#router.endpoint.settings.use)
    const running = chain.length === 0 ? delivery.run() : runChain(chain, this, () => delivery.run())
    running.then(
      () => this.succeed(delivery.result),
      (error) => this.fail(error),
    )
  }

  private succeed(result: unknown): void {
    if (!this.settle(false)) return
    this.output?.complete()
    this.resolve?.(this.output ?? result)
  }

  private fail(error: unknown): void {
    if (!this.settle(true)) return
    // Middleware can throw while the call is still under way.
    if (this.#delivery?.isRunning)
      this.#delivery.cancel(new RpcError('CANCELLED', `The call ${this.method} was cancelled.`))
    this.output?.fail(fromCall(error))
    this.reject?.(fromCall(error))
  }

  private settle(failed: boolean): boolean {
    if (this.isSettled) return false
    this.isSettled = true
    this.#router.endpoint.tally.end(failed)
    this.extras?.cancellation?.stop()
    if (this.#source !== undefined) discardSource(this.#source).catch((error) => this.logCloseError(error))
    return true
  }

  private logCloseError(err: unknown): void {
    this.#router.endpoint.settings.logger.error({ method: this.method, err }, 'A source threw while it was closed.')
  }
}
