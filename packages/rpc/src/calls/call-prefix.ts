// The fields before the input of a `call` or `oneway` frame. The usual ones are read in one pass, and nothing is built.
import { ByteView, type Frame, keepShapeOf } from '@rdma-rpc/core'
import type { Metadata } from '../api/calls.js'
import { MapKey } from '../encoding/msgpack/map-key.js'
import { decodeField, Fields, skipPrefix } from '../wire/fields.js'
import { mapOffset } from '../wire/prefix.js'
import { maxWindowBytes } from '../wire/terms.js'
import { readMetadata } from './metadata.js'

export const timeoutKey = new MapKey('timeoutMs')
export const metadataKey = new MapKey('metadata')
/** What a map with a header of one byte holds. */
export const maxSmallMapEntries = 15

/** What a caller has sent beside its input. The metadata is checked at once, and decoded when it is first read. */
export class CallPrefix {
  /** 0 without a deadline. */
  timeoutMs = 0
  streamWindowBytes: number | undefined = undefined
  /** Undecoded, it lies from `start` to `end` of the frame's memory, or else in a string of its bytes. */
  private metadata: Metadata | ByteView | string | undefined = undefined
  private start = 0
  private end = 0

  /** Leaves the frame at the input. */
  read(frame: Frame, maxBytes: number): this {
    const start = frame.start + mapOffset
    const end = skipPrefix(frame, maxBytes)
    if (!this.readUsual(frame.memory, start, end)) this.readAny(new Fields(frame, start, end))
    return this
  }

  /** Call it before the frame's memory is reused. A string is the cheapest copy of a few bytes. */
  outliveFrame(): void {
    const { metadata } = this
    if (metadata instanceof ByteView) this.metadata = metadata.bytes.toString('latin1', this.start, this.end)
  }

  takeMetadata(): Metadata | undefined {
    const { metadata } = this
    this.metadata = undefined
    if (metadata instanceof ByteView) return decodeField(metadata, this.start, this.end) as Metadata
    if (typeof metadata !== 'string') return metadata
    return decodeField(new ByteView(Buffer.from(metadata, 'latin1')), 0, metadata.length) as Metadata
  }

  /** Returns false if the map has more than a short timeout and a small map of text. */
  private readUsual(memory: ByteView, start: number, end: number): boolean {
    const { view } = memory
    const fields = start < end ? view.getUint8(start) - 0x80 : -1
    if (fields < 0 || fields > 2) return false
    let at = start + 1
    for (let field = 0; field < fields; field++) {
      if (timeoutKey.isAt(view, at, end - 1)) at = this.readTimeout(view, at + timeoutKey.byteLength, end)
      else if (metadataKey.isAt(view, at, end - 1)) {
        const mapStart = at + metadataKey.byteLength
        at = endOfTextMap(view, mapStart, end)
        this.decodeLater(memory, mapStart, at)
      } else return false
    }
    return at === end
  }

  private decodeLater(memory: ByteView, start: number, end: number): void {
    this.metadata = memory
    this.start = start
    this.end = end
  }

  /** Returns where it ends, or an offset beyond `end`. */
  private readTimeout(view: DataView, at: number, end: number): number {
    const token = view.getUint8(at)
    const size = token < 0x80 ? 0 : token >= 0xcc && token <= 0xce ? 1 << (token - 0xcc) : end
    if (at + size >= end) return end + 1
    let value = size === 0 ? token : 0
    for (let index = 1; index <= size; index++) value = 256 * value + view.getUint8(at + index)
    this.timeoutMs = Math.max(1, value)
    return at + 1 + size
  }

  private readAny(fields: Fields): void {
    this.timeoutMs = fields.has('timeoutMs') ? Math.max(1, fields.integer('timeoutMs')) : 0
    const text = fields.findTextMap('metadata')
    if (text !== undefined) this.decodeLater(text.memory, text.valueStart, text.valueEnd)
    else this.metadata = fields.has('metadata') ? readMetadata(fields, 'metadata') : undefined
    if (fields.has('streamWindowBytes')) this.streamWindowBytes = fields.integer('streamWindowBytes', 1, maxWindowBytes)
  }
}
keepShapeOf(CallPrefix)

/** Returns an offset beyond `end` for anything but a small map of strings. */
function endOfTextMap(view: DataView, start: number, end: number): number {
  const entries = view.getUint8(start) - 0x80
  if (entries < 0 || entries > maxSmallMapEntries) return end + 1
  let at = start + 1
  for (let left = 2 * entries; left > 0; left--) {
    const token = at < end ? view.getUint8(at) : 0
    if ((token & 0xe0) === 0xa0) at += 1 + (token & 0x1f)
    else if (token === 0xd9 && at + 1 < end) at += 2 + view.getUint8(at + 1)
    else if (token === 0xda && at + 2 < end) at += 3 + view.getUint16(at + 1)
    else return end + 1
  }
  return at
}
