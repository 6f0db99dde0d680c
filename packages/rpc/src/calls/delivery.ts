import { FrameFlag, RpcError } from '@rdma-rpc/core'
import type { Metadata } from '../api/calls.js'
import type { Peer } from '../api/peer.js'
import type { Session } from '../session/session.js'
import type { Encoded } from '../wire/encoded.js'
import { prefixFields } from '../wire/fields.js'
import { Exchange, type ExchangeListener } from './exchange.js'
import { unsendable } from './failure.js'
import { copyMetadata, encodeWithinLimit, isMetadata } from './metadata.js'
import { notSent } from './oneway.js'
import type { Router } from './router.js'

export interface DeliveryOwner extends ExchangeListener {
  peer: Peer | undefined
  readonly sentMetadata: Metadata | undefined
  readonly remainingMs: number
  /** Returns whether the attempt consumes something that a later one would lack. */
  onStarted(exchange: Exchange): boolean
  /** The peer has had the last word. */
  onAnswered(): void
}

const firstRetryPauseMs = 25
const firstReconnectWaitMs = 1000
const longestRetryWaitMs = 5000

/** Gets a call to a handler: it finds a connection, and tries again where that cannot run the call twice. */
export class Delivery {
  result: unknown
  isRunning = false
  private cancelledBy: RpcError | undefined
  /** Ends whatever `run` waits for. */
  private interrupt: ((error: RpcError) => void) | undefined
  private exchange: Exchange | undefined
  private isRepeatable: boolean

  constructor(
    private readonly call: DeliveryOwner,
    private readonly router: Router,
    private readonly body: Encoded,
    private readonly waitsForReady: boolean,
  ) {
    this.isRepeatable = body.home === undefined
  }

  /** Returns whether `run` is under way, and so will settle. */
  cancel(error: RpcError): boolean {
    this.cancelledBy ??= error
    this.interrupt?.(error)
    return this.isRunning
  }

  /** With a connection at hand, the call is sent before this returns. */
  async run(): Promise<void> {
    const { call, router } = this
    this.isRunning = true
    try {
      for (let attempt = 0; ; ) {
        if (this.cancelledBy !== undefined) throw this.cancelledBy
        const session = router.pick(call.spec, this.body.home)
        if (session === undefined) {
          if (!this.waitsForReady && attempt++ >= router.retries) throw router.unavailable(call.spec)
          await this.awaitConnection(this.waitsForReady ? Infinity : backoff(firstReconnectWaitMs, attempt))
          continue
        }
        try {
          this.result = await this.attempt(session)
          return
        } catch (error) {
          if (attempt++ >= router.retries || !this.mayRepeat(error)) throw error
          if (!session.isClosed) await this.pause(backoff(firstRetryPauseMs, attempt), undefined)
          else if (router.pick(call.spec) === undefined)
            await this.awaitConnection(backoff(firstReconnectWaitMs, attempt))
        }
      }
    } finally {
      this.isRunning = false
      this.interrupt = undefined
      if (this.exchange?.wasAnswered) call.onAnswered()
    }
  }

  private attempt(session: Session): Promise<unknown> {
    const { call } = this
    const { outbox } = session
    this.exchange = undefined
    call.peer = session.peer
    if (outbox.isOverLimit) throw outbox.overLimit()
    try {
      outbox.check(this.body)
    } catch (cause) {
      throw unsendable(`The input of ${call.spec.name}`, cause)
    }
    const options = this.encodeOptions(session)
    const body = options === undefined ? this.body : prefixFields(options, this.body)
    const flags = options === undefined ? 0 : FrameFlag.options
    if (call.spec.shape === 'oneway') return this.sendOneway(session, body, flags)
    const exchange = new Exchange(call, session, body, flags)
    this.exchange = exchange
    this.interrupt = (error) => exchange.cancel(error)
    if (call.onStarted(exchange)) this.isRepeatable = false
    return exchange.outcome
  }

  /** The deadline travels as a duration, so the two clocks need not agree. */
  private encodeOptions(session: Session): Encoded | undefined {
    const { sentMetadata: metadata, remainingMs, windowBytes, spec } = this.call
    if (metadata === undefined && remainingMs === Infinity && windowBytes === undefined) return undefined
    const fields: { metadata?: Metadata; timeoutMs?: number; streamWindowBytes?: number } = {}
    const what = `The metadata of ${spec.name}`
    if (remainingMs !== Infinity) fields.timeoutMs = Math.min(Math.ceil(remainingMs), Number.MAX_SAFE_INTEGER)
    if (windowBytes !== undefined) fields.streamWindowBytes = windowBytes
    if (metadata !== undefined) fields.metadata = isMetadata(metadata) ? metadata : copyMetadata(metadata, what)
    return encodeWithinLimit(fields, session.maxMetadataBytes, what)
  }

  private sendOneway(session: Session, body: Encoded, flags: number): Promise<void> {
    const { spec } = this.call
    const { oneways } = session.caller
    return new Promise((resolve, reject) => {
      const pending = oneways.post(body, session.caller.methodIdOf(spec), flags)
      if (pending === undefined) return resolve()
      pending.listener = (error) => (error === undefined ? resolve() : reject(notSent(session, spec, error)))
      this.interrupt = (error) => {
        oneways.withdraw(pending)
        reject(error)
      }
    })
  }

  private mayRepeat(error: unknown): boolean {
    const { exchange } = this
    if (!this.isRepeatable || this.cancelledBy !== undefined || !(error instanceof RpcError)) return false
    if (exchange === undefined) return error.code === 'UNAVAILABLE'
    if (exchange.hasDelivered) return false
    if (exchange.neverRan) return error.code === 'UNAVAILABLE' || error.code === 'RESOURCE_EXHAUSTED'
    return this.call.spec.idempotent && error.code === 'UNAVAILABLE'
  }

  private awaitConnection(limitMs: number): Promise<void> {
    return this.pause(limitMs, (listener) => {
      const stop = this.router.whenChanged(listener)
      if (stop === undefined) throw this.router.unavailable(this.call.spec)
      return stop
    })
  }

  private pause(limitMs: number, watch: ((listener: () => void) => () => void) | undefined): Promise<void> {
    return new Promise((resolve, reject) => {
      const end = (error?: RpcError): void => {
        clearTimeout(timer)
        stopWatching?.()
        if (error === undefined) resolve()
        else reject(error)
      }
      const stopWatching = watch?.(end)
      const timer = limitMs === Infinity ? undefined : setTimeout(end, limitMs)
      this.interrupt = end
    })
  }
}

function backoff(firstMs: number, attempt: number): number {
  return Math.min(firstMs * 2 ** (attempt - 1), longestRetryWaitMs) * (1 + Math.random() / 2)
}
