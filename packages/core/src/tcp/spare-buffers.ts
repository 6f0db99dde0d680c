import { ByteView } from '../byte-view.js'
import { headerBytes, maxBlockBytes, maxRecordBytes } from './records.js'

/** Buffers of one size that all links of a thread borrow, so that an idle connection holds none. */
class SpareBuffers {
  private readonly spare: ByteView[] = []

  constructor(
    readonly byteLength: number,
    private readonly mostKept: number,
  ) {}

  take(): ByteView {
    return this.spare.pop() ?? new ByteView(Buffer.alloc(this.byteLength))
  }

  give(memory: ByteView): void {
    if (this.spare.length < this.mostKept) this.spare.push(memory)
  }
}

export const blockBuffers = new SpareBuffers(headerBytes + maxBlockBytes, 64)
export const chunkBuffers = new SpareBuffers(maxRecordBytes, 8)

export function takeBuffer(bytes: number): ByteView {
  return (bytes <= blockBuffers.byteLength ? blockBuffers : chunkBuffers).take()
}

/** Only once nothing, the socket included, reads it any more. */
export function giveBuffer(memory: ByteView): void {
  const spares = memory.bytes.length === blockBuffers.byteLength ? blockBuffers : chunkBuffers
  spares.give(memory)
}
