import { clearTimeout, formatAddress, performance, RpcError, setTimeout, toRpcError } from '@rdma-rpc/core'
import type { Session } from '../connection/session.js'
import type { Dialler, Target } from './dialler.js'
import type { Endpoint } from './endpoint.js'
import type { ClientSettings } from './settings.js'

export interface BackendOwner {
  readonly endpoint: Endpoint
  readonly dialler: Dialler
  readonly settings: ClientSettings
  onConnected(session: Session): void
  /** Its session has gone, or changed its health. */
  onSessionChanged(backend: Backend): void
  onAttemptFailed(backend: Backend): void
}

/** A session that ends sooner counts towards the back-off, as a failed attempt does. */
const shortSessionMs = 1000

/** When a cluster's worker goes, another is there at once, or as soon as it has taken the address over. */
const firstMovePauseMs = 4
const moveLimitMs = 1000

/** Keeps a client connected to one address. */
export class Backend {
  /** Set while it takes calls. */
  session: Session | undefined = undefined
  /** Why there is no session. Undefined during the first attempt. */
  problem: RpcError | undefined = undefined
  /** Whether it has no session, and will try for none. */
  hasGivenUp = false
  /** The attempts that have failed since its last session, and whether a warning has told of them. */
  failures = 0
  wasReported = false
  /** When its latest attempt began, and when its latest session opened, by `performance.now()`. */
  attemptedAt = 0
  connectedAt = 0
  /** Whether an attempt that `hurry` asked for is still to end. */
  isHurrying = false
  /** Whether it has lost a worker of a cluster, and expects to reach another soon. */
  isMoving = false
  private lostAt = 0
  private shortSessions = 0
  private readonly stopper = new AbortController()
  /** Set during the pause between two attempts. */
  private timer: NodeJS.Timeout | undefined = undefined

  constructor(
    readonly target: Target,
    private readonly owner: BackendOwner,
  ) {}

  /** One attempt. It never rejects: a failure is kept in `problem`, and the next attempt is scheduled. */
  async connect(): Promise<void> {
    const { endpoint, dialler } = this.owner
    const { signal } = this.stopper
    const isHurried = this.isHurrying
    this.timer = undefined
    this.attemptedAt = performance.now()
    try {
      const session = await dialler.dial(this.target, signal)
      if (signal.aborted) return await session.close(0)
      endpoint.open(session)
      this.adopt(session)
    } catch (thrown) {
      if (!signal.aborted) this.onFailure(thrown, isHurried)
    }
  }

  /** Makes its next attempt without a pause: now, or as soon as the one under way has failed. */
  hurry(): void {
    if (this.session !== undefined || this.hasGivenUp) return
    this.isHurrying = true
    if (this.timer === undefined) return
    clearTimeout(this.timer)
    void this.connect()
  }

  /** Makes no more attempts. Whoever stops it closes its session. */
  stop(): void {
    this.hasGivenUp = true
    this.isHurrying = false
    this.isMoving = false
    this.stopper.abort()
    clearTimeout(this.timer)
  }

  private adopt(session: Session): void {
    this.session = session
    this.problem = undefined
    this.failures = 0
    this.wasReported = false
    this.isHurrying = false
    this.isMoving = false
    this.connectedAt = performance.now()
    const watch = (): void => {
      if (!session.takesCalls) {
        session.watchers.delete(watch)
        this.session = undefined
        this.problem =
          session.closedBy ?? new RpcError('UNAVAILABLE', `The connection to ${session.address} is closing.`)
        this.lostAt = performance.now()
        this.isMoving = session.peerIsWorker && !this.hasGivenUp
        this.shortSessions = this.lostAt - this.connectedAt < shortSessionMs ? this.shortSessions + 1 : 0
        this.scheduleAttempt()
      }
      this.owner.onSessionChanged(this)
    }
    session.watchers.add(watch)
    this.owner.onConnected(session)
  }

  private onFailure(thrown: unknown, wasHurried: boolean): void {
    if (wasHurried) this.isHurrying = false
    const address = formatAddress(this.target.address)
    this.problem = toRpcError(thrown, 'UNAVAILABLE', `Cannot connect to ${address}`)
    this.owner.endpoint.settings.logger.debug(
      { address, reason: this.problem.message },
      'An attempt to connect failed.',
    )
    this.failures++
    if (this.problem.code !== 'UNAVAILABLE') this.isMoving = false
    this.scheduleAttempt()
    this.owner.onAttemptFailed(this)
  }

  /** The jitter keeps the clients of a restarted server from coming back all at once. */
  private scheduleAttempt(): void {
    const { reconnect } = this.owner.settings
    if (reconnect === undefined) this.stop()
    if (reconnect === undefined || this.hasGivenUp) return
    const doublings = this.failures + Math.max(0, this.shortSessions - 1)
    const movePauseMs = firstMovePauseMs * 2 ** doublings
    if (Math.max(movePauseMs, this.attemptedAt - this.lostAt) > moveLimitMs) this.isMoving = false
    const backoffMs = this.isMoving ? movePauseMs : reconnect.minMs * 2 ** doublings
    const pauseMs = this.isHurrying ? 0 : Math.min(backoffMs, reconnect.maxMs)
    this.timer = setTimeout(() => void this.connect(), pauseMs * (0.5 + Math.random() / 2))
  }
}
