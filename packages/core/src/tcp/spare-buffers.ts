import { ByteView } from '../byte-view.js'
import { headerBytes, maxBatchBytes, maxRecordBytes } from './records.js'

/** Buffers of one size that all links of a thread borrow, so that an idle connection holds none. */
class SpareBuffers {
  private readonly spare: ByteView[] = []

  constructor(
    readonly byteLength: number,
    private readonly maxKept: number,
  ) {}

  take(): ByteView {
    return this.spare.pop() ?? new ByteView(Buffer.alloc(this.byteLength))
  }

  give(memory: ByteView): void {
    if (this.spare.length < this.maxKept) this.spare.push(memory)
  }
}

export const batchBuffers = new SpareBuffers(headerBytes + maxBatchBytes, 64)
export const chunkBuffers = new SpareBuffers(maxRecordBytes, 8)

export function takeBuffer(bytes: number): ByteView {
  return (bytes <= batchBuffers.byteLength ? batchBuffers : chunkBuffers).take()
}

/** Only once nothing, the socket included, reads it any more. */
export function giveBuffer(memory: ByteView): void {
  const spares = memory.bytes.length === batchBuffers.byteLength ? batchBuffers : chunkBuffers
  spares.give(memory)
}
