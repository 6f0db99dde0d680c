import { formatBytes, RpcError } from '@rdma-rpc/core'
import type { MemoryAccount } from '../load/memory-budget.js'
import type { StreamSender } from '../messages/sender.js'

/** What streams use of their connection. */
export interface StreamHost {
  readonly sender: StreamSender
  /** The credit with which each stream to the peer starts. */
  readonly peerWindowBytes: number
  readonly settings: { readonly streamWindowBytes: number }
  readonly budget: BufferBudget
  readonly account: MemoryAccount
  readonly closedBy: RpcError | undefined
  /** Something has ended that a graceful close waits for. */
  noteProgress(): void
}

/** What all streams of a connection may hold unread. */
export class BufferBudget {
  private usedBytes = 0

  constructor(private readonly maxBytes: number) {}

  take(bytes: number): boolean {
    if (this.usedBytes + bytes > this.maxBytes) return false
    this.usedBytes += bytes
    return true
  }

  give(bytes: number): void {
    this.usedBytes -= bytes
  }

  exhausted(): RpcError {
    return new RpcError(
      'RESOURCE_EXHAUSTED',
      `The connection's streams take all of its ${formatBytes(this.maxBytes)} for unread items. End some, lower streamWindowBytes or raise maxBufferedBytes.`,
    )
  }
}
