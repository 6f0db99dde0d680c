import type { Block } from './types.js'

export type Access = 'r' | 'w' | 'rw'

/** The memory is freed only once a promise that it returns has settled. */
export type CloseListener = () => Promise<void> | void

/** All the memory of one pool. Links key what they keep per pool, such as a registration, on this object. */
export interface Slab {
  readonly byteLength: number
  /** Runs when the pool closes, after the last hold has ended and before the memory goes. Returns its removal. */
  onClose(listener: CloseListener): () => void
}

/** A range of a block, as the library sees it. Unlike the user's views, it stays valid for as long as it is held. */
export interface Extent {
  readonly slab: Slab
  /** From the start of the slab. Blocks start at multiples of 64. */
  readonly offset: number
  readonly byteLength: number
  /** `offset` counts from the start of this extent. */
  slice(offset: number, byteLength: number): Extent
  /** The library's own view, never handed to user code. Throws if user code took the memory of a heap block away. */
  bytes(): Uint8Array
}

/** Keeps a block's memory from being reused, whatever becomes of the block. */
export interface Hold {
  readonly extent: Extent
  /** Whether the block is released, and nothing but this hold reaches its memory. */
  readonly isSole: boolean
  /** If it is sole, ends the hold and returns a new block that has the same memory. */
  toBlock(): Block | undefined
  /** Call it once nothing can touch the memory. Further calls do nothing. */
  end(): void
}
