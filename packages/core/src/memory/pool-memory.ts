import type { CloseListener, Slab } from './extent.js'

/** Where a pool's bytes come from: a memfd slab of the addon, or one heap buffer for each block. */
export interface PoolMemory extends Slab {
  /** Whether a block gets the bytes that an earlier block at its offset left behind. Unused memory is always zero. */
  readonly recycles: boolean
  memoryFor(offset: number, byteLength: number): BlockMemory
  register(): Promise<void>
  /** Runs the `onClose` listeners, then frees the memory. */
  close(): Promise<void>
}

export interface BlockMemory {
  /** The library's own view. `start` counts from the start of the block. */
  bytes(start: number, byteLength: number): Uint8Array
  /** Creates the one ArrayBuffer that user code gets. `onUnreachable` may run once nothing can reach it any more. */
  createUserBuffer(onUnreachable: () => void): ArrayBuffer
  /** Detaches that buffer. Returns false if user code moved it and so can still reach the pool: `onUnreachable` follows. */
  detachUserBuffer(buffer: ArrayBuffer): boolean
}

/** A range of another process's pool, which a block has in place of memory of its own. */
export interface ForeignMemory {
  readonly slab: Slab
  readonly offset: number
  readonly memory: BlockMemory
  /** Call it once, when nothing can touch the range any more. */
  release(): void
}

/** The listeners of `Slab.onClose`. */
export class CloseListeners {
  private readonly entries = new Set<{ listener: CloseListener }>()

  add(listener: CloseListener): () => void {
    const entry = { listener }
    this.entries.add(entry)
    return () => void this.entries.delete(entry)
  }

  /** Returns the promises that the listeners gave. */
  run(): Promise<void>[] {
    const delays: Promise<void>[] = []
    for (const entry of this.entries) {
      this.entries.delete(entry)
      const delay = entry.listener()
      if (delay instanceof Promise) delays.push(delay)
    }
    return delays
  }
}
