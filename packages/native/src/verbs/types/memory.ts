import type { Span } from '@rdma-rpc/core'
import type { Context } from './devices.js'
import type { Resource } from './resource.js'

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

/** The parent of regions and queue pairs. A region's `rkey` works for the peer of every queue pair in the domain. */
export interface ProtectionDomain extends Resource {
  readonly context: Context
  /**
   * Pins the span, off the event loop. Its block is not reused while the region is open, even after `release()`.
   * Closing the pool closes the region.
   */
  register(span: Span, access?: MemoryAccess): Promise<MemoryRegion>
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
