import type { ByteView } from '../byte-view.js'
import { returnScratch, takeScratch } from '../scratch.js'
import { bodyBytesOf, checkHeader, headerBytes, slotOf, typeOf } from './records.js'

export interface RecordListener {
  /** The body is whole, has a length that its type allows, and is valid only during the call. */
  onRecord(type: number, memory: ByteView, start: number, end: number): void
  /** A segment is never gathered: each part is passed on as it arrives. */
  onSegment(slot: number, bytes: Uint8Array): void
}

/** Cuts a byte stream into records. A header or body that arrives in one piece is read in place; any other is gathered. */
export class RecordReader {
  /** Whether the latest record was a segment, so that another is likely to follow. */
  followsSegment = false
  /** Of the header or the body that the stream is in. */
  missingBytes = headerBytes
  /** Undefined between two records. */
  private header: number | undefined = undefined
  private gathered: ByteView | undefined = undefined
  private stopped = false

  constructor(private readonly listener: RecordListener) {}

  /**
   * Takes bytes up to the end of one header or body, and returns where it stopped. Throws a protocol error at a header
   * that no correct peer sends, before it allocates anything for the body.
   */
  read(memory: ByteView, start: number, end: number): number {
    if (this.stopped) return end
    const { header, openSlot } = this
    const wholeBytes = header === undefined ? headerBytes : bodyBytesOf(header)
    const count = Math.min(end - start, this.missingBytes)
    const earlierBytes = wholeBytes - this.missingBytes
    this.missingBytes -= count
    if (openSlot >= 0) {
      if (this.missingBytes === 0) this.expectHeader()
      this.listener.onSegment(openSlot, new Uint8Array(memory.bytes.buffer, memory.bytes.byteOffset + start, count))
    } else if (count === wholeBytes) this.onWhole(memory, start)
    else {
      const gathered = this.gathered ?? takeScratch(wholeBytes)
      memory.bytes.copy(gathered.bytes, earlierBytes, start, start + count)
      this.gathered = this.missingBytes > 0 ? gathered : undefined
      if (this.missingBytes === 0) {
        this.onWhole(gathered, 0)
        returnScratch(gathered)
      }
    }
    return start + count
  }

  /** The slot of the segment that the stream is in the middle of, or -1. */
  get openSlot(): number {
    return this.header === undefined ? -1 : slotOf(this.header)
  }

  /** Safe from inside `onRecord`. */
  stop(): void {
    this.stopped = true
    this.gathered = undefined
  }

  private onWhole(memory: ByteView, start: number): void {
    const { header } = this
    if (header === undefined) {
      this.header = checkHeader(memory.view.getInt32(start, true))
      this.missingBytes = bodyBytesOf(this.header)
      this.followsSegment = this.openSlot >= 0
      // No further read would complete an empty body.
      if (this.missingBytes === 0) this.onWhole(memory, start)
    } else {
      this.expectHeader()
      this.listener.onRecord(typeOf(header), memory, start, start + bodyBytesOf(header))
    }
  }

  private expectHeader(): void {
    this.header = undefined
    this.missingBytes = headerBytes
  }
}
