import type { ByteView } from '../byte-view.js'
import { returnScratch, takeScratch } from '../scratch.js'
import { bodyBytesOf, checkHeader, headerBytes, slotOf, typeOf } from './records.js'

export interface RecordListener {
  /** The body is whole, has a length that its type allows, and is valid only during the call. */
  onRecord(type: number, memory: ByteView, start: number, end: number): void
  /** A segment is never gathered: each part is passed on as it arrives. */
  onSegment(slot: number, bytes: Uint8Array): void
}

/** Cuts a byte stream into records. One that arrives in one piece is passed on in place; any other is gathered first. */
export class RecordReader {
  /** Whether the latest record was a segment, so that another is likely to follow. */
  followsSegment = false
  private header = 0
  private headerFilled = 0
  private body: ByteView | undefined = undefined
  private bodyFilled = 0
  private stopped = false

  constructor(private readonly listener: RecordListener) {}

  /**
   * Takes bytes up to the end of one record, and returns where it stopped. Throws a protocol error at a header that no
   * correct peer sends, before it allocates anything for the body.
   */
  read(memory: ByteView, start: number, end: number): number {
    if (this.stopped) return end
    const at = this.headerFilled < headerBytes ? this.readHeader(memory, start, end) : start
    if (this.headerFilled < headerBytes) return at
    this.followsSegment = slotOf(this.header) >= 0
    return this.followsSegment ? this.readSegment(memory, at, end) : this.readBody(memory, at, end)
  }

  /** The segment that the stream is in the middle of. */
  get openSegment(): { readonly slot: number; readonly missingBytes: number } | undefined {
    if (!this.followsSegment || this.headerFilled < headerBytes) return undefined
    return { slot: slotOf(this.header), missingBytes: bodyBytesOf(this.header) - this.bodyFilled }
  }

  /** Safe from inside `onRecord`. */
  stop(): void {
    this.stopped = true
    this.body = undefined
  }

  private readHeader(memory: ByteView, start: number, end: number): number {
    let at = start
    if (this.headerFilled === 0 && end - at >= headerBytes) {
      this.header = memory.view.getInt32(at, true)
      this.headerFilled = headerBytes
      at += headerBytes
    } else {
      if (this.headerFilled === 0) this.header = 0
      while (this.headerFilled < headerBytes && at < end) {
        this.header |= memory.view.getUint8(at++) << (8 * this.headerFilled++)
      }
    }
    if (this.headerFilled === headerBytes) checkHeader(this.header)
    return at
  }

  private readSegment({ bytes }: ByteView, start: number, end: number): number {
    const count = Math.min(end - start, bodyBytesOf(this.header) - this.bodyFilled)
    this.bodyFilled += count
    if (this.bodyFilled === bodyBytesOf(this.header)) this.bodyFilled = this.headerFilled = 0
    if (count > 0)
      this.listener.onSegment(slotOf(this.header), new Uint8Array(bytes.buffer, bytes.byteOffset + start, count))
    return start + count
  }

  private readBody(memory: ByteView, start: number, end: number): number {
    const bodyBytes = bodyBytesOf(this.header)
    if (this.body === undefined && end - start >= bodyBytes) {
      this.headerFilled = 0
      this.listener.onRecord(typeOf(this.header), memory, start, start + bodyBytes)
      return start + bodyBytes
    }
    if (start === end) return end
    this.body ??= takeScratch(bodyBytes)
    const { body } = this
    const copied = memory.bytes.copy(
      body.bytes,
      this.bodyFilled,
      start,
      Math.min(end, start + bodyBytes - this.bodyFilled),
    )
    this.bodyFilled += copied
    if (this.bodyFilled === bodyBytes) {
      this.body = undefined
      this.bodyFilled = this.headerFilled = 0
      this.listener.onRecord(typeOf(this.header), body, 0, bodyBytes)
      returnScratch(body)
    }
    return start + copied
  }
}
