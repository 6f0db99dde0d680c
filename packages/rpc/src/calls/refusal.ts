import type { RpcError } from '@rdma-rpc/core'
import type { HandlerHost } from './host.js'

/** Why one connection's calls do not reach a handler. */
export class Refusal {
  private wasLogged = false

  constructor(readonly error: RpcError) {}

  /** Nobody waits for a one-way message, so its refusal is logged on both ends, once. */
  send({ sender, logger, address }: HandlerHost, callId: number): void {
    if (callId === 0) {
      if (this.wasLogged) return
      this.wasLogged = true
      logger.warn({ peer: address, err: this.error }, 'Dropping the one-way messages of a method.')
    }
    sender.sendRefusal(callId, this.error)
  }
}
