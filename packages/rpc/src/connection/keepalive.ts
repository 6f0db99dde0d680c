import { clearInterval, type Logger, RpcError, setInterval } from '@rdma-rpc/core'

export interface Watched {
  readonly address: string
  readonly logger: Logger
  /** Set by every batch, and cleared by each tick. */
  wasHeard: boolean
  ping(): void
  abandon(error: RpcError): void
}

export interface KeepaliveSettings {
  readonly intervalMs: number
  readonly timeoutMs: number
}

/**
 * Finds dead peers, with one timer for all connections of an endpoint. It counts ticks, not time: however long our own
 * event loop stalls, that is one tick, and the peer's answer is read before the next.
 */
export class Keepalive {
  /** How many ticks each peer has been quiet for. */
  private readonly quietTicks = new Map<Watched, number>()
  private readonly tickMs: number
  private readonly pingAt: number
  private readonly dropAt: number
  private timer: NodeJS.Timeout | undefined = undefined

  constructor(private readonly settings: KeepaliveSettings) {
    const { intervalMs, timeoutMs } = settings
    this.tickMs = Math.max(1, Math.floor(Math.min(intervalMs, timeoutMs) / 4))
    // The tick that notices a batch comes up to one tick after it.
    this.pingAt = Math.max(1, Math.floor(intervalMs / this.tickMs) - 1)
    this.dropAt = this.pingAt + Math.max(2, Math.floor(timeoutMs / this.tickMs))
  }

  watch(connection: Watched): void {
    this.quietTicks.set(connection, 0)
    this.timer ??= setInterval(() => this.tick(), this.tickMs).unref()
  }

  forget(connection: Watched): void {
    this.quietTicks.delete(connection)
    if (this.quietTicks.size > 0) return
    clearInterval(this.timer)
    this.timer = undefined
  }

  private tick(): void {
    for (const [connection, before] of this.quietTicks) {
      const ticks = connection.wasHeard ? 0 : before + 1
      connection.wasHeard = false
      this.quietTicks.set(connection, ticks)
      if (ticks === this.pingAt) connection.ping()
      else if (ticks === this.dropAt) this.drop(connection)
    }
  }

  private drop(connection: Watched): void {
    const { address, logger } = connection
    const err = new RpcError(
      'UNAVAILABLE',
      `The peer at ${address} did not answer a keepalive ping within ${this.settings.timeoutMs} ms: its host is down, its process stopped or the network cut.`,
    )
    logger.warn({ peer: address, err }, 'Dropping a connection.')
    connection.abandon(err)
  }
}
