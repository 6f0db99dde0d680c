import { formatAddress, RpcError, toRpcError } from '@rdma-rpc/core'
import type { Session } from '../connection/session.js'
import type { Dialler, Target } from './dialler.js'
import type { Endpoint } from './endpoint.js'

export interface ReconnectSettings {
  readonly minMs: number
  readonly maxMs: number
}

export interface BackendOwner {
  readonly endpoint: Endpoint
  readonly dialler: Dialler
  readonly reconnect: ReconnectSettings | undefined
  onConnected(session: Session): void
  /** Its session has gone, or changed its health, or an attempt has failed. */
  onChanged(backend: Backend): void
}

/** Keeps a client connected to one address. */
export class Backend {
  /** Set while it takes calls. */
  session: Session | undefined
  /** Why there is no session. Undefined during the first attempt. */
  problem: RpcError | undefined
  /** Whether it has no session, and will try for none. */
  hasGivenUp = false
  /** The attempts that have failed since its last session, and whether a warning has told of them. */
  failures = 0
  wasReported = false
  private readonly stopper = new AbortController()
  private timer: NodeJS.Timeout | undefined

  constructor(
    readonly target: Target,
    private readonly owner: BackendOwner,
  ) {}

  /** One attempt. It never rejects: a failure is kept in `problem`, and the next attempt is scheduled. */
  async connect(): Promise<void> {
    const { endpoint, dialler } = this.owner
    const { signal } = this.stopper
    try {
      const session = await dialler.dial(this.target, signal)
      if (signal.aborted) return await session.close(0)
      endpoint.open(session)
      this.adopt(session)
    } catch (thrown) {
      if (!signal.aborted) this.onFailure(thrown)
    }
  }

  /** Makes no more attempts. Whoever stops it closes its session. */
  stop(): void {
    this.hasGivenUp = true
    this.stopper.abort()
    clearTimeout(this.timer)
  }

  private adopt(session: Session): void {
    this.session = session
    this.problem = undefined
    this.failures = 0
    this.wasReported = false
    const watch = (): void => {
      if (!session.takesCalls) {
        session.watchers.delete(watch)
        this.session = undefined
        this.problem =
          session.closedBy ?? new RpcError('UNAVAILABLE', `The connection to ${session.address} is closing.`)
        this.scheduleAttempt()
      }
      this.owner.onChanged(this)
    }
    session.watchers.add(watch)
    this.owner.onConnected(session)
  }

  private onFailure(thrown: unknown): void {
    const address = formatAddress(this.target.address)
    this.problem = toRpcError(thrown, 'UNAVAILABLE', `Cannot connect to ${address}`)
    this.owner.endpoint.settings.logger.debug(
      { address, reason: this.problem.message },
      'An attempt to connect failed.',
    )
    this.failures++
    this.scheduleAttempt()
    this.owner.onChanged(this)
  }

  /** The jitter keeps the clients of a restarted server from coming back all at once. */
  private scheduleAttempt(): void {
    const { reconnect } = this.owner
    if (reconnect === undefined) this.hasGivenUp = true
    if (reconnect === undefined || this.hasGivenUp) return
    const pauseMs = Math.min(reconnect.minMs * 2 ** this.failures, reconnect.maxMs)
    this.timer = setTimeout(() => void this.connect(), pauseMs * (0.5 + Math.random() / 2))
  }
}
