import {
  checkOptionNames,
  clearImmediate,
  clearTimeout,
  FrameType,
  performance,
  protocolError,
  RpcError,
  setImmediate,
  setTimeout,
} from '@rdma-rpc/core'
import type { CloseOptions } from '../api/peer.js'
import { checkMs } from '../support/checks.js'
import type { Outbox } from '../wire/outbox.js'

export interface DrainHost {
  readonly outbox: Outbox
  readonly address: string
  readonly closedBy: RpcError | undefined
  /** Whether this end's own calls and transfers have ended, and all that it sent has left. */
  readonly isQuiet: boolean
  readonly isServing: boolean
  abort(error: RpcError, farewell: RpcError): void
}

export function graceOf(options: CloseOptions | undefined): number {
  const { graceMs = 5000 } = checkOptionNames('close()', options ?? {}, { graceMs: true })
  return graceMs === Infinity ? graceMs : checkMs('graceMs', graceMs, 0)
}

/**
 * A graceful close, asked for by either end or by both. The end that closes sends `drain`, and goes on serving until
 * the other answers `drained`: so a call that crosses the announcement on the wire still runs.
 */
export class Drain {
  peerIsClosing = false
  peerHasDrained = false
  private isClosing = false
  private hasDrained = false
  private deadline = Infinity
  private timer: NodeJS.Timeout | undefined
  private immediate: NodeJS.Immediate | undefined = undefined

  constructor(private readonly host: DrainHost) {}

  /** A later call can only bring the end forward. */
  closeWithin(graceMs: number): void {
    if (graceMs === 0) {
      this.finish()
      return
    }
    if (!this.isClosing) this.host.outbox.post(FrameType.drain, 0)
    this.isClosing = true
    if (performance.now() + graceMs >= this.deadline) return
    this.deadline = performance.now() + graceMs
    clearTimeout(this.timer)
    this.timer = setTimeout(() => this.finish(), graceMs)
  }

  onPeerClosing(): void {
    this.peerIsClosing = true
    this.checkSoon()
  }

  onPeerDrained(): void {
    if (!this.isClosing) throw protocolError('it answered a close that was never announced')
    this.peerHasDrained = true
    this.checkSoon()
  }

  /** Not at once: the end of one call often leads to the next frame within the same turn. */
  checkSoon(): void {
    if (this.host.closedBy !== undefined) return
    this.immediate ??= setImmediate(() => {
      this.immediate = undefined
      this.check()
    })
  }

  stop(): void {
    clearTimeout(this.timer)
    clearImmediate(this.immediate)
  }

  private check(): void {
    const { outbox, isQuiet, isServing } = this.host
    if (!isQuiet) return
    if (this.peerIsClosing && !this.hasDrained) {
      this.hasDrained = true
      outbox.post(FrameType.drained, 0)
    }
    if (this.peerHasDrained && !isServing) this.finish()
  }

  private finish(): void {
    const { host } = this
    host.abort(
      new RpcError('CANCELLED', `The connection to ${host.address} was closed by this end.`),
      new RpcError('UNAVAILABLE', 'It is shutting down.'),
    )
  }
}
