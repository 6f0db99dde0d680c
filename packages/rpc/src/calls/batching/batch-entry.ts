import { type Following, type Logger, performance, RpcError } from '@rdma-rpc/core'
import type { QueuePlace } from '../../load/call-queue.js'
import type { Dispatcher } from '../../load/dispatcher.js'
import type { TimedCall } from '../../load/overload.js'
import { keepResolvers, resolvers } from '../../support/promises.js'
import type { CallSignal } from '../call-signal.js'

export type BatchState = 'unbatched' | 'waiting' | 'taken'

/** What batching uses of a call that is being served. */
export interface ServedCall extends TimedCall {
  readonly spec: { readonly name: string; readonly shape: string }
  readonly method: { readonly batcher: object | undefined }
  readonly signal: CallSignal
  readonly host: { readonly logger: Logger; readonly endpoint: { readonly dispatcher: Dispatcher } }
  batchState: BatchState
  shed(): void
  expire(): void
}

/** One call's input, from its arrival at a batcher until its result is handed over. */
export class BatchEntry implements TimedCall {
  readonly since = performance.now()
  readonly promise = new Promise(keepResolvers)
  readonly resolve = resolvers.resolve
  readonly reject = resolvers.reject
  /** The call's own memory is counted by its connection. */
  readonly heldBytes = 0
  private place: QueuePlace<BatchEntry> | undefined = undefined
  private following: Following | undefined = undefined

  constructor(
    readonly input: unknown,
    readonly view: unknown,
    /** Undefined if a program has called the handler itself, as a test does. */
    readonly call: ServedCall | undefined,
  ) {}

  get deadline(): number {
    return this.call?.deadline ?? Infinity
  }

  get timeoutMs(): number {
    return this.call?.timeoutMs ?? Infinity
  }

  get dispatcher(): Dispatcher | undefined {
    return this.call?.host.endpoint.dispatcher
  }

  waitIn(place: QueuePlace<BatchEntry>): void {
    const { call } = this
    this.place = place
    if (call === undefined) return
    call.batchState = 'waiting'
    this.dispatcher?.batches.waiting.add(this)
    const following = call.signal.follow(this)
    if (following instanceof RpcError) this.onCancelled(following)
    else this.following = following
  }

  /** From here on a cancelled call stays until its batch has ended, so that its blocks remain valid. */
  leaveQueue(): void {
    this.place?.leave()
    this.following?.stop()
    if (this.call !== undefined) this.call.batchState = 'taken'
    this.dispatcher?.batches.waiting.delete(this)
  }

  onCancelled(error: unknown): void {
    this.leaveQueue()
    this.reject(error)
  }

  expire(): void {
    const call = this.call as ServedCall
    call.expire()
    this.onCancelled(call.signal.cancelledBy)
  }

  /** `batcher` tells whether the batch is the call's whole handler, so that the call may be retried. */
  shed(batcher: object): void {
    const call = this.call as ServedCall
    call.host.endpoint.dispatcher.shedCalls++
    if (call.method.batcher === batcher) call.shed()
    const why = 'The server is overloaded, and shed the call from its batch because it would have missed its deadline.'
    this.onCancelled(call.signal.cancelledBy ?? new RpcError('RESOURCE_EXHAUSTED', why))
  }
}
