import type { MemoryAccess, MemoryRegion, ProtectionDomain } from './memory.js'
import type { Resource } from './resource.js'

export interface Completion {
  /** That of the request. */
  readonly id: number
  /** 'SUCCESS', or the name of the `ibv_wc_status` without its prefix. */
  readonly status: string
  readonly operation: 'send' | 'receive' | 'read' | 'write' | 'fetchAdd' | 'compareSwap'
  /** The bytes moved; 0 after a failure. */
  readonly byteLength: number
}

/** Each completion is handed out once, in order. A parent of its queue pairs. */
export interface CompletionQueue extends Resource {
  /** All the completions that are ready. It never waits. */
  poll(): Completion[]
  /**
   * Sleeps until there is a completion, and keeps the process alive meanwhile.
   * Rejects with the signal's reason, or with EBADF once the queue is closed.
   */
  next(options?: { signal?: AbortSignal }): Promise<Completion>
}

export interface WorkRequest {
  /** Any number. It comes back in the completion. */
  id: number
  region: MemoryRegion
  /** From the start of the region. Default 0. */
  offset?: number
  /** Default: the rest of the region, or 8 for an atomic operation. */
  length?: number
}

export interface RemoteAddress {
  addr: bigint
  rkey: number
}

/**
 * Reliable connected. Every request completes: closing flushes those that remain, with WR_FLUSH_ERR.
 * A full queue throws ENOMEM, until completions are taken. Only receives can be posted before it is connected.
 */
export interface QueuePair extends Resource {
  readonly number: number
  readonly protectionDomain: ProtectionDomain
  readonly sendCompletions: CompletionQueue
  readonly receiveCompletions: CompletionQueue
  postReceive(request: WorkRequest): void
  postSend(request: WorkRequest): void
  /** On iWARP the request's region needs `remoteWrite`. */
  postRead(request: WorkRequest, from: RemoteAddress): void
  postWrite(request: WorkRequest, to: RemoteAddress): void
  /** Adds modulo 2 ** 64 at an address that is a multiple of 8. The request's 8 bytes get the value from before. */
  postFetchAdd(request: WorkRequest, at: RemoteAddress, add: bigint): void
  /** Stores `next` if the value is `expected`. The request's 8 bytes get the value from before. */
  postCompareSwap(request: WorkRequest, at: RemoteAddress, expected: bigint, next: bigint): void
  /**
   * A part of a region that only this queue pair's peer can reach, until the window, the region or the queue pair
   * closes. The region needs `bindWindows`. Binding takes a slot of the send queue, but shows no completion.
   */
  bindWindow(part: Omit<WorkRequest, 'id'>, access: MemoryAccess): Promise<MemoryRegion>
}
