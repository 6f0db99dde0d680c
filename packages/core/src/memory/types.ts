import type { CancelOptions } from '../cancellation.js'

/** Memory that peers can read and write without copies. One pool serves every connection of its thread. */
export interface Pool extends AsyncDisposable {
  /**
   * Waits its turn while the pool is exhausted; refuses a size that can never fit.
   * A block starts zeroed unless `zero` is false. A large one is zeroed in steps, between which the event loop runs.
   */
  alloc(bytes: number, options?: CancelOptions & { zero?: boolean }): Promise<Block>
  /** Returns undefined where `alloc` would wait. It zeroes in one step. */
  tryAlloc(bytes: number, options?: { zero?: boolean }): Block | undefined
  /** Pins and registers the pool with the RDMA devices now; otherwise that happens once, at its first use on each. */
  register(): Promise<void>
  /** Blocks count in multiples of 64 bytes, until their memory can be reused. `waits` counts allocations that waited. */
  stats(): { bytes: number; usedBytes: number; peakBytes: number; waits: number }
  /** Releases every block, and resolves once no transfer or peer can touch the memory. */
  close(): Promise<void>
}

export interface ViewKind<V> {
  new (buffer: ArrayBuffer, byteOffset: number, length: number): V
  readonly BYTES_PER_ELEMENT: number
}

declare const brand: unique symbol

/** A range of a block. */
export interface Span {
  readonly [brand]: 'Span'
  readonly byteLength: number
  /** A typed array over the whole span, which must be aligned for it. */
  view<V>(kind: ViewKind<V>): V
  /** `length` defaults to the rest of the span. */
  subspan(offset: number, length?: number): Span
}

export interface Block extends Span, Disposable {
  /** Revokes its grants and empties its views. The memory is reused only once nothing can touch it. Safe to repeat. */
  release(): void
}

/** Gives the classes that implement `Span` its brand, which exists for the type checker only. */
export class Branded {
  declare readonly [brand]: 'Span'
}
