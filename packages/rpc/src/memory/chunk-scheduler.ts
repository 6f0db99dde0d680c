import { Queue, type RemoteMemory } from '@rdma-rpc/core'

/** Small chunks never reach the bound on bytes. This many hide a round trip, and no link keeps more under way. */
const maxChunks = 64

export interface ChunkSource {
  /** Starts its next chunk, if it still has one. Returns whether it wants another turn. */
  takeTurn(): boolean
}

/**
 * Bounds what a connection's transfers in one direction have handed to the link, and lets them take turns. Chunks there
 * cannot be called back, so this is all that a revocation, a cancellation or another transfer has to wait for.
 */
export class ChunkScheduler {
  private readonly waiting = new Queue<ChunkSource>()
  private readonly maxBytes: number
  private chunks = 0
  private bytes = 0

  constructor({ chunkBytes, chunksInFlight }: RemoteMemory) {
    this.maxBytes = chunkBytes * chunksInFlight
  }

  add(source: ChunkSource): void {
    this.waiting.push(source)
    this.fill()
  }

  onChunkStarted(bytes: number): void {
    this.chunks++
    this.bytes += bytes
  }

  onChunkEnded(bytes: number): void {
    this.chunks--
    this.bytes -= bytes
    this.fill()
  }

  private fill(): void {
    while (this.waiting.length > 0 && this.chunks < maxChunks && this.bytes < this.maxBytes) {
      const source = this.waiting.shift() as ChunkSource
      if (source.takeTurn()) this.waiting.push(source)
    }
  }
}
