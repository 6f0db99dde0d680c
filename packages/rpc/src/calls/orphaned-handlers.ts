import { clearTimeout, type Logger, performance, RpcError, setTimeout } from '@rdma-rpc/core'
import type { RunningCall } from './running-calls.js'

const leastExtensionMs = 1000

export function countUndelivered(calls: Iterable<RunningCall>): number {
  return [...calls].filter((call) => call.handlerState === 'unstarted' || call.batchState === 'waiting').length
}

/** An endpoint's one-way messages that still wait or run after their connection has ended. */
export class OrphanedHandlers {
  private readonly calls = new Set<RunningCall>()
  private waiters: (() => void)[] = []

  constructor(private readonly logger: Logger) {}

  adopt(call: RunningCall): void {
    this.calls.add(call)
    call.onEnd(() => {
      this.calls.delete(call)
      if (this.calls.size > 0) return
      for (const waiter of this.waiters) waiter()
      this.waiters = []
    })
  }

  /**
   * Waits for the endpoint's connections, and then gives the handlers what is left of `graceMs`. Unless that is 0, it
   * is extended for as long as waiting messages keep reaching their handlers.
   */
  async closeAfter(connections: Promise<unknown>, graceMs: number): Promise<void> {
    const deadline = performance.now() + graceMs
    await connections
    if (this.calls.size === 0) return
    let timer: NodeJS.Timeout | undefined
    const check = (undeliveredBefore: number): void => {
      const undelivered = countUndelivered(this.calls)
      if (graceMs === 0 || undelivered === 0 || undelivered >= undeliveredBefore) this.abort(undelivered)
      else timer = setTimeout(check, Math.max(graceMs, leastExtensionMs), undelivered)
    }
    if (graceMs !== Infinity) timer = setTimeout(check, Math.max(0, deadline - performance.now()), Infinity)
    await new Promise<void>((resolve) => this.waiters.push(resolve))
    clearTimeout(timer)
  }

  private abort(lostOneways: number): void {
    if (lostOneways > 0) this.logger.warn({ lostOneways }, 'Closing before all one-way messages have been handled.')
    for (const call of this.calls) {
      call.abort(new RpcError('CANCELLED', `The call ${call.spec.name} was cancelled, as its endpoint has closed.`))
    }
  }
}
