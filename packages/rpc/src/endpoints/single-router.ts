import type { RpcError } from '@rdma-rpc/core'
import type { ConnectionStats, Stats } from '../api/endpoints.js'
import type { Caller } from '../calls/caller.js'
import type { Router } from '../calls/router.js'
import type { MethodSpec } from '../contract/method-spec.js'
import type { BackendSet } from './backend-set.js'
import type { Endpoint } from './endpoint.js'

export type BalanceStats = Omit<ConnectionStats, keyof Stats>

/** Sends every call to the current session of a single address, whatever its health. */
export class SingleRouter implements Router {
  readonly endpoint: Endpoint
  readonly retries: number
  readonly needsEncoded: boolean

  constructor(protected readonly backends: BackendSet) {
    this.endpoint = backends.endpoint
    this.retries = backends.retries
    this.needsEncoded = backends.retries > 0
  }

  pick(_spec: MethodSpec, _home?: object): Caller | undefined {
    return this.backends.ready[0]?.caller
  }

  recheck(): number {
    return this.backends.recheck()
  }

  unavailable(spec: MethodSpec): RpcError {
    return this.backends.unavailable(spec)
  }

  whenChanged(listener: () => void): (() => void) | undefined {
    return this.backends.whenChanged(listener)
  }

  stats(): BalanceStats {
    return { queuedCalls: 0, ejectedServers: 0, ejections: 0 }
  }

  close(graceMs: number): Promise<void> {
    return this.backends.close(graceMs)
  }
}
