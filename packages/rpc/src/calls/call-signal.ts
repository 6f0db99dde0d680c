import { type Follower, Followers, type Following, type RpcError } from '@rdma-rpc/core'
import { forkContext } from '../support/callbacks.js'

/** Tells of a call's cancellation. A call has one only once it is cancelled, or something listens. */
export class CallSignal {
  cancelledBy: RpcError | undefined = undefined
  private followers: Followers | undefined = undefined
  private ownSignal: AbortSignal | undefined = undefined

  /** Its listeners run in the async context of whoever asked for it first. */
  get abortSignal(): AbortSignal {
    if (this.ownSignal !== undefined) return this.ownSignal
    const controller = new AbortController()
    const context = forkContext()
    const onCancelled = (cause: unknown): void => context.runInAsyncScope(controller.abort, controller, cause)
    if (this.cancelledBy === undefined) this.follow({ onCancelled })
    else controller.abort(this.cancelledBy)
    this.ownSignal = controller.signal
    return this.ownSignal
  }

  /** Whether anything listens, and so may stop early. */
  get isFollowed(): boolean {
    return this.followers !== undefined
  }

  /** Returns the error if the call is cancelled already. */
  follow(follower: Follower): RpcError | Following {
    if (this.cancelledBy !== undefined) return this.cancelledBy
    this.followers ??= new Followers()
    return this.followers.add(follower)
  }

  /** Tells the abort signal, and the calls that have this one as their parent. */
  cancel(error: RpcError): void {
    this.cancelledBy ??= error
    this.followers?.cancel(this.cancelledBy)
  }
}
