import type { RpcError } from '@rdma-rpc/core'
import type { Router } from '../calls/router.js'
import type { MethodSpec } from '../contract/method-spec.js'
import { serves } from '../session/health.js'
import type { Session } from '../session/session.js'
import type { Endpoint } from './endpoint.js'
import type { Fleet } from './fleet.js'

/** Sends every call to the current session of a single address, whatever its health. */
export class SingleRouter implements Router {
  readonly endpoint: Endpoint
  readonly retries: number
  readonly balances: boolean = false

  constructor(protected readonly fleet: Fleet) {
    this.endpoint = fleet.endpoint
    this.retries = fleet.retries
  }

  pick(_spec: MethodSpec, _home?: object): Session | undefined {
    return this.fleet.ready[0]
  }

  unavailable(spec: MethodSpec): RpcError {
    return this.fleet.unavailable(spec)
  }

  whenChanged(listener: () => void): (() => void) | undefined {
    return this.fleet.whenChanged(listener)
  }
}

/** Spreads calls over the servers that serve their service. */
export class Balancer extends SingleRouter {
  override readonly balances = true
  /** Random, so that clients which start together do not all begin with one server. */
  private next = Math.floor(Math.random() * 2 ** 16)

  constructor(
    fleet: Fleet,
    private readonly policy: 'round-robin' | 'least-busy',
  ) {
    super(fleet)
  }

  /** Among equally busy servers, least-busy takes turns too. */
  override pick(spec: MethodSpec, home?: object): Session | undefined {
    const { ready } = this.fleet
    if (home !== undefined && ready.includes(home as Session)) return home as Session
    const first = this.next
    let best: Session | undefined
    for (let step = 0; step < ready.length; step++) {
      const index = (first + step) % ready.length
      const session = ready[index] as Session
      if (!serves(session.health, spec.service)) continue
      if (best !== undefined && session.caller.calls.size >= best.caller.calls.size) continue
      best = session
      this.next = index + 1
      if (this.policy === 'round-robin') break
    }
    return best
  }
}
