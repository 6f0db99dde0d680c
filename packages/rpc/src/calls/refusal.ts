import { FrameFlag, FrameType, type RpcError } from '@rdma-rpc/core'
import { valueEncoding } from '../encoding/index.js'
import { noBody } from '../wire/encoded.js'
import { encodeFields, errorFields } from '../wire/fields.js'
import { EncodedPrefix } from '../wire/prefix.js'
import type { CallHost } from './host.js'

/** Why one connection's calls do not reach a handler. It is encoded once, so refusing costs far less than serving. */
export class Refusal {
  private readonly fields: EncodedPrefix
  private wasLogged = false

  constructor(readonly error: RpcError) {
    this.fields = new EncodedPrefix(encodeFields(errorFields(error.code, error.message)))
  }

  /** Nobody waits for a one-way message, so its refusal is logged on both ends, once. */
  send({ outbox, logger, address }: CallHost, callId: number): void {
    if (callId === 0) {
      if (this.wasLogged) return
      this.wasLogged = true
      logger.warn({ peer: address, err: this.error }, 'Dropping the one-way messages of a method.')
    }
    outbox.send(FrameType.error, FrameFlag.neverRan, 0, callId, valueEncoding, noBody, this.fields)
    outbox.flushSoon()
  }
}
