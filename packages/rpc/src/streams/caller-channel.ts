import type { RpcError } from '@rdma-rpc/core'
import { ChannelStream } from './channel-stream.js'
import type { Ending } from './pull-stream.js'

/**
 * The caller's end of a channel. A handler can fail after its own `end()`, so once both directions have ended, the loop
 * and `end()` wait for the call's outcome. They do not wait earlier, as the handler may still expect messages.
 */
export class CallerChannel extends ChannelStream {
  private wasAbandoned = false
  private readonly outcomeWaiters: ((ending: Ending) => void)[] = []

  onHandlerEnd(): void {
    this.sawEnd = true
    this.notify()
  }

  /** Resolves when the handler has succeeded, and rejects with the call's error. */
  async outcome(): Promise<void> {
    const ending = this.ending ?? (await new Promise<Ending>((resolve) => this.outcomeWaiters.push(resolve)))
    if (ending !== 'complete') throw ending.error
  }

  protected override get expectsMore(): boolean {
    return super.expectsMore && !(this.sawEnd && this.maySend)
  }

  protected override finish(ending: Ending): void {
    super.finish(ending)
    for (const waiter of this.outcomeWaiters.splice(0)) waiter(this.ending as Ending)
  }

  protected override onAbandoned(error: RpcError | undefined): void {
    this.wasAbandoned = true
    super.onAbandoned(error)
  }

  protected override async endAfterQueued(): Promise<void> {
    // A caller that has cancelled knows the outcome, and may call `end()` just to clean up.
    const wantsOutcome = !this.wasAbandoned
    try {
      await super.endAfterQueued()
    } finally {
      // The handler's error replaces that of lost messages, which it explains.
      if (wantsOutcome && (this.sawEnd || this.ending !== undefined)) await this.outcome()
    }
  }
}
