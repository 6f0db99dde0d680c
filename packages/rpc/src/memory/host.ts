import { type Logger, type RemoteMemory, RpcError } from '@rdma-rpc/core'
import type { Peer } from '../api/peer.js'
import type { Outbox } from '../wire/outbox.js'

/** What grants and transfers use of their connection. */
export interface MemoryHost {
  readonly link: RemoteMemory
  readonly outbox: Outbox
  readonly peer: Peer
  readonly address: string
  readonly logger: Logger
  readonly settings: { readonly revokeTimeoutMs: number }
  readonly closedBy: RpcError | undefined
  /** Something has ended that a graceful close waits for. */
  noteProgress(): void
}

/** `verb` completes "Cannot". */
export function checkOpen({ closedBy: cause }: MemoryHost, verb: string): void {
  if (cause === undefined) return
  throw new RpcError('UNAVAILABLE', `Cannot ${verb}: the connection has ended. ${cause.message}`, { cause })
}
