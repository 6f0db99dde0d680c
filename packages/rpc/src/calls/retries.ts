import { clearTimeout, msUntil, RpcError, setTimeout, shortLived } from '@rdma-rpc/core'
import type { MethodSpec } from '../contract/method-spec.js'
import type { Encoded } from '../messages/encoded.js'
import { bindToContext } from '../support/callbacks.js'
import { rejectNextTurn } from '../support/promises.js'
import type { Caller } from './caller.js'
import type { CallerOptions } from './caller-options.js'
import type { Router } from './router.js'

const firstRetryPauseMs = 25
const firstReconnectWaitMs = 1000
const longestWaitMs = 5000

/** Whether a call that could not be sent may succeed once the event loop has reconnected, or emptied a queue. */
export function mayPassWithTime(error: unknown): boolean {
  return error instanceof RpcError && (error.code === 'UNAVAILABLE' || error.code === 'RESOURCE_EXHAUSTED')
}

/** Decides whether one call is tried again, and when. Each promise resolves once the next attempt is due. */
export class Retries {
  /** Whether the call spent over three quarters of its time waiting for room. */
  wasSentLate = false
  private readonly maxRetries: number
  private failures = 0
  private stopWaiting: (() => void) | undefined = undefined

  constructor(
    private readonly router: Router,
    private readonly spec: MethodSpec,
    private readonly options: CallerOptions | undefined,
  ) {
    this.maxRetries = options?.retries ?? router.retries
  }

  /** `attempt` runs synchronously once there is room, so that no other call can take it. Throws if too many wait. */
  waitForRoom({ home, byteLength }: Encoded, attempt: (caller: Caller | undefined) => void): void {
    const resume = bindToContext((caller: Caller | undefined) => {
      const cancellation = this.options?.cancellation
      this.wasSentLate = cancellation !== undefined && msUntil(cancellation.deadline) < cancellation.allowedMs / 4
      attempt(caller)
    })
    this.stopWaiting = this.router.waitForRoom?.({
      spec: this.spec,
      home,
      byteLength,
      isRetry: this.failures > 0,
      resume,
    })
  }

  /** Throws if the call is not to wait. */
  afterNoConnection(): Promise<void> {
    const recheckMs = this.router.recheck?.() ?? 0
    if (this.options?.waitsForReady) return this.wait(Infinity, true)
    if (recheckMs > 0) return this.wait(recheckMs, true)
    if (this.failures++ >= this.maxRetries) throw this.router.unavailable(this.spec)
    return this.wait(this.backoff(firstReconnectWaitMs), true)
  }

  /** Undefined if no attempt is left, or another could run the call twice. */
  afterFailure({ code }: RpcError, neverRan: boolean, hasLostConnection: boolean): Promise<void> | undefined {
    const { router, spec } = this
    const isSafe = code === 'UNAVAILABLE' ? neverRan || spec.idempotent : neverRan && code === 'RESOURCE_EXHAUSTED'
    if (!isSafe || this.failures++ >= this.maxRetries) return undefined
    if (!hasLostConnection) return this.wait(this.backoff(firstRetryPauseMs), false)
    if (router.pick(spec) !== undefined || router.isFull?.(spec)) return Promise.resolve()
    router.recheck?.()
    return this.wait(this.backoff(firstReconnectWaitMs), true)
  }

  /** The promise of a wait under way never settles. */
  stop(): void {
    this.stopWaiting?.()
    this.stopWaiting = undefined
  }

  private backoff(firstMs: number): number {
    return Math.min(firstMs * 2 ** (this.failures - 1), longestWaitMs) * (1 + Math.random() / 2)
  }

  private wait(limitMs: number, endsWithConnection: boolean): Promise<void> {
    return new Promise((resolve) => {
      const end = (): void => {
        this.stop()
        resolve()
      }
      const stopWatching = endsWithConnection ? this.router.whenChanged(end) : undefined
      if (endsWithConnection && stopWatching === undefined) {
        return resolve(rejectNextTurn(this.router.unavailable(this.spec)))
      }
      const timer = limitMs === Infinity ? undefined : setTimeout(end, limitMs)
      this.stopWaiting = shortLived(() => {
        clearTimeout(timer)
        stopWatching?.()
      })
    })
  }
}
