import { clearTimeout, performance, RpcError, setTimeout } from '@rdma-rpc/core'
import type { RunningCall } from './running-calls.js'

/** An endpoint's one-way messages whose handlers still run after their connection has ended. */
export class OrphanedHandlers {
  private readonly calls = new Set<RunningCall>()
  private waiters: (() => void)[] = []

  adopt(call: RunningCall): void {
    this.calls.add(call)
    call.onEnd(() => {
      this.calls.delete(call)
      if (this.calls.size > 0) return
      for (const waiter of this.waiters) waiter()
      this.waiters = []
    })
  }

  /** Waits for the endpoint's connections, and then gives the handlers what is left of `graceMs`. */
  async closeAfter(connections: Promise<unknown>, graceMs: number): Promise<void> {
    const deadline = performance.now() + graceMs
    await connections
    if (this.calls.size === 0) return
    const remainingMs = Math.max(0, deadline - performance.now())
    const timer = remainingMs === Infinity ? undefined : setTimeout(() => this.abort(), remainingMs)
    await new Promise<void>((resolve) => this.waiters.push(resolve))
    clearTimeout(timer)
  }

  private abort(): void {
    for (const call of this.calls) {
      call.abort(new RpcError('CANCELLED', `The call ${call.spec.name} was cancelled, as its endpoint has closed.`))
    }
  }
}
