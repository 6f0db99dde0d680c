import type { AsyncResource } from 'node:async_hooks'
import { type Follower, Followers, type Following, invalid, type MessageBlocks, type RpcError } from '@rdma-rpc/core'
import type { Metadata, MiddlewareCall } from '../api/calls.js'
import type { MethodSpec } from '../contract/method-spec.js'
import type { Moves } from '../memory/move.js'
import { forkContext } from '../support/callbacks.js'
import type { ChainedCall, Outcome } from './middleware.js'

/** What a call has on either side. Each feature is a field that stays empty until something uses it. */
export abstract class CallRecord implements ChainedCall {
  // Declared and assigned, not defined as fields: a field initializer shared by subclasses is much slower.
  declare readonly spec: MethodSpec
  declare isOver: boolean
  declare isAnswered: boolean
  declare cancelledBy: RpcError | undefined
  declare metadata: Metadata | undefined
  declare replyMetadata: Metadata | undefined
  /** What came with the single input or output that this side receives. */
  declare blocks: MessageBlocks | undefined
  /** What was moved in the one that it sends. */
  declare protected moves: Moves | undefined
  declare protected output: unknown
  /** Who hears of the core's end: the innermost middleware, or else this record. Set while the core runs. */
  declare protected outcome: Outcome | undefined
  declare private followers: Followers | undefined
  declare private ownSignal: AbortSignal | undefined

  constructor(spec: MethodSpec) {
    this.spec = spec
    this.isOver = false
    this.isAnswered = false
    this.cancelledBy = undefined
    this.metadata = undefined
    this.replyMetadata = undefined
    this.blocks = undefined
    this.moves = undefined
    this.output = undefined
    this.outcome = undefined
    this.followers = undefined
    this.ownSignal = undefined
  }

  abstract readonly view: MiddlewareCall
  abstract runCore(outcome: Outcome): void
  abstract succeed(): void
  abstract fail(thrown: unknown): void

  /** Its listeners run in the async context of whoever asked for it first. */
  get signal(): AbortSignal {
    if (this.ownSignal !== undefined) return this.ownSignal
    const controller = new AbortController()
    const context: AsyncResource = forkContext()
    const onCancelled = (cause: unknown): void => context.runInAsyncScope(controller.abort, controller, cause)
    if (this.cancelledBy === undefined) this.follow({ onCancelled })
    else controller.abort(this.cancelledBy)
    this.ownSignal = controller.signal
    return this.ownSignal
  }

  /** Whether anything listens for its cancellation, and so may stop early. */
  get isFollowed(): boolean {
    return this.followers !== undefined
  }

  /** Returns the error if the call is cancelled already. */
  follow(follower: Follower): RpcError | Following {
    if (this.cancelledBy !== undefined) return this.cancelledBy
    this.followers ??= new Followers()
    return this.followers.add(follower)
  }

  readMetadata(): Metadata {
    this.metadata ??= {}
    return this.metadata
  }

  readOutput(): unknown {
    return this.output
  }

  writeOutput(output: unknown): void {
    const { name, streamsOutput } = this.spec
    if (streamsOutput) throw invalid(`Cannot assign call.output: the output of ${name} is streamed.`)
    this.output = output
    this.isAnswered = true
  }

  clearOutput(): void {
    this.output = undefined
    this.isAnswered = false
  }

  /** Only the first end of the core counts: a result can cross a cancellation. */
  protected takeOutcome(): Outcome | undefined {
    const { outcome } = this
    this.outcome = undefined
    return outcome
  }

  /** Tells the call's signal, and the calls that have it as their parent. */
  protected announceCancellation(error: RpcError): void {
    this.cancelledBy ??= error
    this.followers?.cancel(this.cancelledBy)
  }
}
