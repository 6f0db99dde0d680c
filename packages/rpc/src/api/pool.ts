import type { Block } from '@rdma-rpc/core'
import type { Cancellable } from './calls.js'

/** Memory that peers can read and write without copies. One pool serves every connection of its thread. */
export interface Pool extends AsyncDisposable {
  /**
   * Waits its turn while the pool is exhausted; refuses a size that can never fit.
   * A block starts zeroed unless `zero` is false. A large one is zeroed in steps, between which the event loop runs.
   */
  alloc(bytes: number, options?: Cancellable & { zero?: boolean }): Promise<Block>
  /** Returns undefined where `alloc` would wait. It zeroes in one step. */
  tryAlloc(bytes: number, options?: { zero?: boolean }): Block | undefined
  /** Pins and registers the pool with the RDMA devices now; otherwise that happens once, at its first use on each. */
  register(): Promise<void>
  /** Blocks count in multiples of 64 bytes, until their memory can be reused. `waits` counts allocations that waited. */
  stats(): { bytes: number; usedBytes: number; peakBytes: number; waits: number }
  /** Releases every block, and resolves once no transfer or peer can touch the memory. */
  close(): Promise<void>
}
