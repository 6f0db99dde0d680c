import {
  checkOptionNames,
  clearImmediate,
  clearTimeout,
  FrameType,
  type Logger,
  performance,
  protocolError,
  RpcError,
  setImmediate,
  setTimeout,
} from '@rdma-rpc/core'
import type { CloseOptions } from '../api/peer.js'
import type { Callee } from '../calls/callee.js'
import type { Caller } from '../calls/caller.js'
import { checkMs } from '../support/checks.js'
import type { Outbox } from '../wire/outbox.js'

export interface DrainHost {
  readonly outbox: Outbox
  readonly address: string
  readonly logger: Logger
  readonly caller: Caller
  readonly callee: Callee
  readonly closedBy: RpcError | undefined
  /** Whether this end's own calls and transfers have ended, and all that it sent has left. */
  readonly isQuiet: boolean
  abort(error: RpcError, farewell: RpcError): void
}

/** Keepalive pings with 0, and the command line counts up from 1. */
const lastPingId = 2 ** 30 - 1
/** How long past the grace period the last ping may take. */
const lastPingMs = 2000

export function graceOf(options: CloseOptions | undefined): number {
  const { graceMs = 5000 } = checkOptionNames('close()', options ?? {}, { graceMs: true })
  return graceMs === Infinity ? graceMs : checkMs('graceMs', graceMs, 0)
}

/**
 * A graceful close, asked for by either end or by both. The end that closes sends `drain`, and goes on serving until
 * the other answers `drained`: so a call that crosses the announcement on the wire still runs. If one-way messages may
 * then still be on their way, in either direction, a last ping follows them.
 */
export class Drain {
  peerIsClosing = false
  peerHasDrained = false
  private isClosing = false
  private hasDrained = false
  /** How many one-way messages went before `drain`, so that `drained` confirms them. */
  private onewaysBeforeDrain = 0
  private awaitsLastPong = false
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
    if (!this.isClosing) {
      this.onewaysBeforeDrain = this.host.caller.sentOneways
      this.host.outbox.post(FrameType.drain, 0)
    }
    this.isClosing = true
    if (performance.now() + graceMs >= this.deadline) return
    this.deadline = performance.now() + graceMs
    clearTimeout(this.timer)
    this.timer = setTimeout(() => this.onGraceOver(), graceMs)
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

  onPong(id: number): void {
    if (this.awaitsLastPong && id === lastPingId) this.finish()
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
    const { outbox, isQuiet, callee } = this.host
    if (!isQuiet) return
    if (this.peerIsClosing && !this.hasDrained) {
      this.hasDrained = true
      outbox.post(FrameType.drained, 0)
    }
    if (this.peerHasDrained && !callee.isServing) this.finishAfterOneways()
  }

  private onGraceOver(): void {
    const { logger, address } = this.host
    this.timer = setTimeout(() => {
      logger.warn({ peer: address }, 'Closing a connection whose peer does not answer. One-way messages may be lost.')
      this.finish()
    }, lastPingMs)
    this.finishAfterOneways()
  }

  private finishAfterOneways(): void {
    if (this.awaitsLastPong) return
    const { caller, callee, outbox } = this.host
    const mayBeUnderWay = this.peerHasDrained
      ? caller.sentOneways > this.onewaysBeforeDrain
      : caller.sentOneways > 0 || callee.hasReceivedOneways
    if (!mayBeUnderWay) {
      this.finish()
      return
    }
    this.awaitsLastPong = true
    callee.stopOneways()
    caller.oneways.close(this.closed())
    outbox.post(FrameType.ping, lastPingId)
  }

  private finish(): void {
    this.host.abort(this.closed(), new RpcError('UNAVAILABLE', 'It is shutting down.'))
  }

  private closed(): RpcError {
    return new RpcError('CANCELLED', `The connection to ${this.host.address} was closed by this end.`)
  }
}
