import { FrameType, RpcError } from '@rdma-rpc/core'
import type { Session } from './session.js'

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
  private readonly quietTicks = new Map<Session, number>()
  private readonly tickMs: number
  private readonly pingAt: number
  private readonly dropAt: number
  private timer: NodeJS.Timeout | undefined

  constructor(private readonly settings: KeepaliveSettings) {
    const { intervalMs, timeoutMs } = settings
    this.tickMs = Math.max(1, Math.floor(Math.min(intervalMs, timeoutMs) / 4))
    // The tick that notices a batch comes up to one tick after it.
    this.pingAt = Math.max(1, Math.floor(intervalMs / this.tickMs) - 1)
    this.dropAt = this.pingAt + Math.max(2, Math.floor(timeoutMs / this.tickMs))
  }

  watch(session: Session): void {
    this.quietTicks.set(session, 0)
    this.timer ??= setInterval(() => this.tick(), this.tickMs).unref()
  }

  forget(session: Session): void {
    this.quietTicks.delete(session)
    if (this.quietTicks.size > 0) return
    clearInterval(this.timer)
    this.timer = undefined
  }

  private tick(): void {
    for (const [session, before] of this.quietTicks) {
      const ticks = session.wasHeard ? 0 : before + 1
      session.wasHeard = false
      this.quietTicks.set(session, ticks)
      if (ticks === this.pingAt) session.outbox.post(FrameType.ping, 0)
      else if (ticks === this.dropAt) this.drop(session)
    }
  }

  private drop(session: Session): void {
    const { address, logger } = session
    const err = new RpcError(
      'UNAVAILABLE',
      `The peer at ${address} did not answer a keepalive ping within ${this.settings.timeoutMs} ms: its host is down, its process stopped or the network cut.`,
    )
    logger.warn({ peer: address, err }, 'Dropping a connection.')
    session.abandon(err)
  }
}
