// The fields before the input of a `call` or `oneway` frame. Most calls of a deployed service have them, so text is
// written straight into the frame, and fields in the order that is written here are read in one pass.
import { ByteView, type Frame } from '@rdma-rpc/core'
import type { Metadata } from '../api/calls.js'
import { isPlainText, isReservedKey } from '../encoding/msgpack/format.js'
import { KnownKeys, MapKey } from '../encoding/msgpack/map-key.js'
import { writeText } from '../encoding/text.js'
import { decodeField, encodeFields, Fields, skipPrefix } from '../wire/fields.js'
import { closePrefix, EncodedPrefix, mapOffset, type Prefix, paddingRoom } from '../wire/prefix.js'
import { maxWindowBytes } from '../wire/terms.js'
import { checkMetadataSize, readMetadata } from './metadata.js'

const timeoutKey = new MapKey('timeoutMs')
const metadataKey = new MapKey('metadata')
const knownKeys = new KnownKeys()
const isOwn = Object.prototype.hasOwnProperty

/** The headers of both maps, both keys and a timeout. */
const fixedBytes = mapOffset + 2 + timeoutKey.byteLength + metadataKey.byteLength + 5 + paddingRoom
/** The header of a key and that of its value. */
const entryBytes = 6
const maxEntries = 15
const maxUtf8Bytes = 3
/** So that every string has a header of at most three bytes. */
const maxTextPrefixBytes = 0xffff

/** `timeoutMs` is the time that is left, so the two clocks need not agree. `metadata` is a checked copy that stays as it is. */
export function encodeCallPrefix(
  what: string,
  maxBytes: number,
  timeoutMs: number,
  streamWindowBytes: number | undefined,
  metadata: Metadata | undefined,
): Prefix {
  const wholeMs = timeoutMs === Infinity ? undefined : Math.min(Math.ceil(timeoutMs), Number.MAX_SAFE_INTEGER)
  const bound = metadata === undefined ? fixedBytes : boundOfText(metadata)
  const isUsual = streamWindowBytes === undefined && (wholeMs === undefined || wholeMs < 2 ** 32)
  if (isUsual && bound <= maxBytes && bound <= maxTextPrefixBytes) return new TextPrefix(bound, wholeMs, metadata)
  return encodeAnyPrefix(what, maxBytes, { timeoutMs: wholeMs, streamWindowBytes, metadata })
}

function encodeAnyPrefix(what: string, maxBytes: number, fields: object): Prefix {
  const map = encodeFields(Object.fromEntries(Object.entries(fields).filter(([, value]) => value !== undefined)))
  checkMetadataSize(map.byteLength, maxBytes, what)
  return new EncodedPrefix(map)
}

/** Infinity for metadata that a `TextPrefix` cannot hold. */
function boundOfText(metadata: Metadata): number {
  let bound = fixedBytes
  let count = 0
  for (const key in metadata) {
    if (!isOwn.call(metadata, key)) continue
    const value = metadata[key]
    if (typeof value !== 'string' || !isPlainText(value) || isReservedKey(key) || ++count > maxEntries) return Infinity
    if (!isPlainText(key)) return Infinity
    bound += entryBytes + maxUtf8Bytes * (key.length + value.length)
  }
  return bound
}

class TextPrefix implements Prefix {
  constructor(
    readonly maxBytes: number,
    private readonly timeoutMs: number | undefined,
    private readonly metadata: Metadata | undefined,
  ) {}

  write(memory: ByteView, start: number): number {
    const { timeoutMs, metadata } = this
    const { view } = memory
    let at = start + mapOffset + 1
    const fields = (timeoutMs === undefined ? 0 : 1) + (metadata === undefined ? 0 : 1)
    view.setUint8(at - 1, 0x80 | fields)
    if (timeoutMs !== undefined) at = writeUnsigned(view, timeoutKey.write(view, at), timeoutMs)
    if (metadata !== undefined) at = writeTextMap(memory, metadataKey.write(view, at), metadata)
    return closePrefix(memory, start, at)
  }
}

function writeUnsigned(view: DataView, at: number, value: number): number {
  const size = value < 0x80 ? 0 : value < 0x100 ? 1 : value < 0x10000 ? 2 : 4
  const token = size === 0 ? value : 0xcc + (size >> 1)
  view.setUint8(at, token)
  if (size > 0) view.setUint32(at + 1, value << (32 - 8 * size))
  return at + 1 + size
}

function writeTextMap(memory: ByteView, start: number, metadata: Metadata): number {
  let at = start + 1
  let count = 0
  for (const key in metadata) {
    if (!isOwn.call(metadata, key)) continue
    at = knownKeys.get(key)?.write(memory.view, at) ?? writeString(memory, at, key)
    at = writeString(memory, at, metadata[key] as string)
    count++
  }
  memory.view.setUint8(start, 0x80 | count)
  return at
}

/** The header is chosen before the length is known, so it may be longer than need be. */
function writeString(memory: ByteView, at: number, text: string): number {
  const isShort = maxUtf8Bytes * text.length <= 0xff
  const token = isShort ? 0xd9 : 0xda
  const start = at + (isShort ? 2 : 3)
  const end = writeText(memory, start, text)
  memory.view.setUint16(start - 2, end - start)
  memory.view.setUint8(at, token)
  return end
}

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
  constructor(frame: Frame, maxBytes: number) {
    const start = frame.start + mapOffset
    const end = skipPrefix(frame, maxBytes)
    if (!this.readUsual(frame.memory, start, end)) this.readAny(new Fields(frame, start, end))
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

  /** Returns false unless the map is such as a `TextPrefix` writes. */
  private readUsual(memory: ByteView, start: number, end: number): boolean {
    const { view } = memory
    let fieldsLeft = start < end ? view.getUint8(start) - 0x80 : -1
    let at = start + 1
    if (timeoutKey.isAt(view, at, end - 1)) {
      at = this.readTimeout(view, at + timeoutKey.byteLength, end)
      fieldsLeft--
    }
    if (metadataKey.isAt(view, at, end - 1)) {
      this.metadata = memory
      this.start = at + metadataKey.byteLength
      this.end = at = endOfTextMap(view, this.start, end)
      fieldsLeft--
    }
    return fieldsLeft === 0 && at === end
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
    this.metadata = fields.has('metadata') ? readMetadata(fields, 'metadata') : undefined
    if (fields.has('streamWindowBytes')) this.streamWindowBytes = fields.integer('streamWindowBytes', 1, maxWindowBytes)
  }
}

/** Returns an offset beyond `end` for anything but a small map of strings. */
function endOfTextMap(view: DataView, start: number, end: number): number {
  const entries = view.getUint8(start) - 0x80
  if (entries < 0 || entries > maxEntries) return end + 1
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
