import type { RpcError } from '@rdma-rpc/core'
import type { Caller } from '../calls/caller.js'
import type { Router } from '../calls/router.js'
import { serves } from '../connection/health.js'
import type { Session } from '../connection/session.js'
import type { MethodSpec } from '../contract/method-spec.js'
import type { BackendSet } from './backend-set.js'
import type { Endpoint } from './endpoint.js'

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
}

/** Spreads calls over the servers that serve their service. */
export class Balancer extends SingleRouter {
  override readonly needsEncoded = true
  /** Random, so that clients which start together do not all begin with one server. */
  private next = Math.floor(Math.random() * 2 ** 16)

  constructor(
    backends: BackendSet,
    private readonly policy: 'round-robin' | 'least-busy',
  ) {
    super(backends)
  }

  /** Among equally busy servers, least-busy takes turns too. */
  override pick(spec: MethodSpec, home?: object): Caller | undefined {
    const { ready } = this.backends
    const owner = home && ready.find(({ outbox }) => outbox === home)
    if (owner !== undefined) return owner.caller
    let best: Session | undefined
    for (let step = 0, index = this.next; step < ready.length; step++, index++) {
      if (index >= ready.length) index %= ready.length
      const session = ready[index] as Session
      if (!serves(session.health, spec.service)) continue
      if (best !== undefined && session.caller.calls.size >= best.caller.calls.size) continue
      best = session
      this.next = index + 1
      if (this.policy === 'round-robin') break
    }
    return best?.caller
  }
}
