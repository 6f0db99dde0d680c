// One file, because each of these refers to its parent and makes its children.
import type { Span } from '@rdma-rpc/core'
import type { Resource } from './resource.js'

export interface Device {
  readonly name: string
  /** The node GUID, as in `0002:c903:0031:78f0`. */
  readonly guid: string
  /** Undefined for a software device, and where the firmware names no node. */
  readonly numaNode: number | undefined
  /** Each call gives a context of its own, whose objects work with every id that is bound to this device. */
  open(): Context
  /**
   * Runs the calling thread, and places its allocations, on the device's node. Pages that exist already stay put.
   * `strict` forbids memory from other nodes; default false.
   */
  bindThreadToNuma(options?: { strict?: boolean }): void
}

/** The parent of protection domains and completion queues. */
export interface Context extends Resource {
  readonly device: Device
  readonly limits: Readonly<{
    /** The largest `sendDepth` and `receiveDepth`. */
    maxQueueDepth: number
    /** The most entries of a completion queue. */
    maxCompletions: number
    /** The largest depth of a shared receive queue; 0 if the device has none. */
    maxSharedReceives?: number
    maxRegionBytes: number
    /** How many reads and atomics a queue pair can have under way: the largest `initiatorDepth`. */
    maxReads: number
    atomics: boolean
    /** Whether `bindWindow` works. */
    windows: boolean
  }>
  /** Their state as it is now. */
  ports(): Port[]
  createProtectionDomain(): ProtectionDomain
  /** Give it an entry for each send and receive slot of its queue pairs. The device may round the number up. */
  createCompletionQueue(entries: number): CompletionQueue
}

export interface Port {
  /** Counts from 1. */
  readonly number: number
  readonly state: 'down' | 'init' | 'armed' | 'active'
  readonly protocol: 'infiniband' | 'roce' | 'iwarp'
  /** In bytes. */
  readonly mtu: number
  /** The entries in use, written as IPv6 addresses. */
  readonly gids: readonly string[]
}

/** Local reads are always allowed; everything here is off by default. */
export interface MemoryAccess {
  /** For the target of a receive, a read or an atomic operation. */
  localWrite?: boolean
  remoteRead?: boolean
  /** A region needs `localWrite` with it. */
  remoteWrite?: boolean
  /** A region needs `localWrite` with it. */
  remoteAtomic?: boolean
  bindWindows?: boolean
}

/** The parent of regions and queues. A region's `rkey` works for the peer of every queue pair in the domain. */
export interface ProtectionDomain extends Resource {
  readonly context: Context
  /**
   * Pins the span, off the event loop. Its block is not reused while the region is open, even after `release()`.
   * Closing the pool closes the region.
   */
  register(span: Span, access?: MemoryAccess): Promise<MemoryRegion>
  /** Every domain of this library has it. It throws ENOTSUP on a device without such queues. */
  createSharedReceiveQueue?(depth: number): SharedReceiveQueue
}

/** Receives for any of the queue pairs that were created with it, which close with it. */
export interface SharedReceiveQueue extends Resource {
  readonly protectionDomain: ProtectionDomain
  /** How many receives it holds. */
  readonly depth: number
  /** It completes on the `receiveCompletions` of the queue pair that takes it. A full queue throws ENOMEM. */
  postReceive(request: WorkRequest): void
  /**
   * Resolves when a message leaves fewer than `limit` receives in the queue, and keeps the process alive meanwhile.
   * One call can wait at a time. Rejects with the signal's reason, or with EBADF once the queue is closed.
   */
  limitReached(limit: number, options?: { signal?: AbortSignal }): Promise<void>
}

/** Keep a reference for as long as a peer uses it: only a request under way keeps it from the collector. */
export interface MemoryRegion extends Resource {
  readonly protectionDomain: ProtectionDomain
  /** With `rkey`, what a peer needs to reach the first byte. */
  readonly addr: bigint
  readonly length: number
  /** The kernel's number for it. */
  readonly handle: number
  /** For a window, that of its region. */
  readonly lkey: number
  readonly rkey: number
  readonly access: Readonly<Required<MemoryAccess>>
  readonly registration: 'standard' | 'window'
}

export interface Completion {
  /** That of the request. */
  readonly id: number
  /** 'SUCCESS', or the name of the `ibv_wc_status` without its prefix. */
  readonly status: string
  readonly operation: 'send' | 'receive' | 'read' | 'write' | 'fetchAdd' | 'compareSwap'
  /** The bytes moved; 0 after a failure. */
  readonly byteLength: number
  /** For a receive of a shared queue, the queue pair that took it. */
  readonly queuePair?: QueuePair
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
  readonly sharedReceiveQueue?: SharedReceiveQueue | undefined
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
