import { type Logger, type PathStats, performance, setTimeout } from '@rdma-rpc/core'
import type { Path } from './path.js'
import type { Route } from './routes.js'

const firstPauseMs = 1000
/** A failed dial delays nothing, but a path that fails in use stalls a transfer, and so is tried more rarely. */
const longestPauseAfterDialMs = 4000
const longestPauseAfterUseMs = 32_000
/** Only a path that has lasted this long ends the back-off. Connecting proves little: a cable may drop just large frames. */
const provenMs = 10_000
/** A peer that closes or dies ends all its paths, and the first need not be the first to say so. */
const reportAfterMs = 250

/** One route of a connection, across the paths that come and go on it. */
export class RouteHistory {
  path: Path | undefined = undefined
  isDialling = false
  private state: PathStats['state'] = 'idle'
  private bytesSent = 0
  private bytesReceived = 0
  private openedAt = 0
  private failures = 0
  private retryAt = 0

  constructor(
    readonly route: Route,
    private readonly logger: Logger,
    private readonly connectionEnded: AbortSignal,
  ) {}

  get isDue(): boolean {
    return this.path === undefined && !this.isDialling && performance.now() >= this.retryAt
  }

  get stats(): PathStats {
    const live = this.path?.link.stats()
    return {
      ...this.route,
      state: this.state,
      bytesSent: this.bytesSent + (live?.bytesSent ?? 0),
      bytesReceived: this.bytesReceived + (live?.bytesReceived ?? 0),
    }
  }

  onOpened(path: Path): void {
    this.path = path
    this.state = 'up'
    this.openedAt = performance.now()
  }

  /** Without a `failure` the path was not needed any more. */
  onClosed(failure: string | undefined): void {
    const { bytesSent, bytesReceived } = this.stats
    this.bytesSent = bytesSent
    this.bytesReceived = bytesReceived
    this.path = undefined
    this.state = 'idle'
    if (performance.now() - this.openedAt >= provenMs) this.failures = 0
    if (failure !== undefined) this.fail(failure, longestPauseAfterUseMs)
  }

  onUnreachable(why: string): void {
    this.fail(why, longestPauseAfterDialMs)
  }

  private fail(reason: string, longestPauseMs: number): void {
    const message = 'An RDMA path is down. Transfers use the others until it returns.'
    const level = this.failures === 0 ? 'warn' : 'debug'
    setTimeout(() => {
      if (!this.connectionEnded.aborted) this.logger[level]({ ...this.route, reason }, message)
    }, reportAfterMs).unref()
    this.state = 'down'
    this.retryAt = performance.now() + Math.min(firstPauseMs * 2 ** this.failures++, longestPauseMs)
  }
}
