// The fields before the input of a `call` or `oneway` frame. Most calls of a deployed service have them, so they are
// written and read in one pass each, without an object in between.
import { ByteView, type Frame } from '@rdma-rpc/core'
import type { Metadata } from '../api/calls.js'
import { KnownKeys, MapKey } from '../encoding/msgpack/map-key.js'
import { writeAscii } from '../encoding/text.js'
import { Encoded } from '../wire/encoded.js'
import { asPrefix, commitPrefix, decodeField, encodeFields, Fields, integerAt, wrongField } from '../wire/fields.js'
import { isMap } from '../wire/map-cursor.js'
import { maxWindowBytes } from '../wire/terms.js'
import { checkMetadataSize, isMetadata } from './metadata.js'

/** Fields that may be longer go through the general encoder, as does metadata that is not all ASCII text. */
const maxDirectBytes = 2048
const declined = -1
const timeoutKey = new MapKey('timeoutMs')
const metadataKey = new MapKey('metadata')
const windowKey = new MapKey('streamWindowBytes')
const knownKeys = new KnownKeys()
const isOwn = Object.prototype.hasOwnProperty

/** `timeoutMs` is the time that is left, so the two clocks need not agree. `metadata` must be a checked copy. */
export function encodeCallPrefix(
  what: string,
  maxBytes: number,
  timeoutMs: number,
  streamWindowBytes: number | undefined,
  metadata: Metadata | undefined,
): Encoded {
  const wholeMs = timeoutMs === Infinity ? undefined : Math.min(Math.ceil(timeoutMs), Number.MAX_SAFE_INTEGER)
  const direct = streamWindowBytes === undefined ? writeDirectly(wholeMs, metadata) : undefined
  if (direct !== undefined && direct.byteLength <= maxBytes) return direct
  const given = Object.entries({ timeoutMs: wholeMs, streamWindowBytes, metadata })
  const fields = encodeFields(Object.fromEntries(given.filter(([, value]) => value !== undefined)))
  checkMetadataSize(fields.byteLength, maxBytes, what)
  return asPrefix(fields)
}

function writeDirectly(timeoutMs: number | undefined, metadata: Metadata | undefined): Encoded | undefined {
  if (timeoutMs !== undefined && timeoutMs >= 2 ** 32) return undefined
  const prefix = new Encoded()
  const start = prefix.reserve(maxDirectBytes + 8)
  const { view, bytes } = prefix.memory
  let at = start + 5
  bytes[start + 4] = 0x80 + (timeoutMs === undefined ? 0 : 1) + (metadata === undefined ? 0 : 1)
  if (timeoutMs !== undefined) at = writeUnsigned(view, timeoutKey.write(view, at), timeoutMs)
  if (metadata !== undefined)
    at = writeTextMap(prefix.memory, metadataKey.write(view, at), start + maxDirectBytes, metadata)
  return at === declined ? undefined : commitPrefix(prefix, start, at)
}

function writeTextMap({ bytes, view }: ByteView, start: number, limit: number, metadata: Metadata): number {
  let at = start + 1
  let count = 0
  for (const key in metadata) {
    if (!isOwn.call(metadata, key)) continue
    const value = metadata[key]
    if (typeof value !== 'string' || key === '__proto__' || ++count > 15) return declined
    if (at + 3 * (key.length + value.length) + 4 > limit) return declined
    at = knownKeys.get(key)?.write(view, at) ?? writeText(bytes, at, key)
    if (at !== declined) at = writeText(bytes, at, value)
    if (at === declined) return declined
  }
  bytes[start] = 0x80 | count
  return at
}

function writeUnsigned(view: DataView, at: number, value: number): number {
  const size = value < 0x80 ? 0 : value < 0x100 ? 1 : value < 0x10000 ? 2 : 4
  view.setUint8(at, size === 0 ? value : 0xcc + (size >> 1))
  if (size > 0) view.setUint32(at + 1, value << (32 - 8 * size))
  return at + 1 + size
}

function writeText(bytes: Buffer, at: number, text: string): number {
  const { length } = text
  if (length < 0x20) {
    bytes[at] = 0xa0 | length
    return writeAscii(bytes, at + 1, text) ? at + 1 + length : declined
  }
  const start = at + (length <= 0xff ? 2 : 3)
  bytes[at] = length <= 0xff ? 0xd9 : 0xda
  bytes[at + 1] = length >> 8
  bytes[start - 1] = length
  return bytes.write(text, start) === length ? start + length : declined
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
    const fields = Fields.takePrefix(frame, maxBytes)
    try {
      const cursor = fields.cursor()
      if (cursor === undefined) this.takeDecoded(fields)
      while (cursor?.next()) {
        if (cursor.keyIs(timeoutKey)) {
          this.timeoutMs = Math.max(1, integerAt(cursor, 'timeoutMs', 0, Number.MAX_SAFE_INTEGER))
        } else if (cursor.keyIs(metadataKey)) {
          this.metadata = cursor.memory
          this.start = cursor.valueStart
          this.end = cursor.valueEnd
          if (!cursor.holdsOnlyText || !isMap(cursor.memory, this.start, this.end)) throw wrongField('metadata')
        } else if (cursor.keyIs(windowKey)) {
          this.streamWindowBytes = integerAt(cursor, 'streamWindowBytes', 1, maxWindowBytes)
        }
      }
    } catch (cause) {
      throw fields.malformed(cause)
    }
  }

  /** Call it before the frame's memory is reused. A string is the cheapest copy of a few bytes. */
  outliveFrame(): void {
    if (this.metadata instanceof ByteView) this.metadata = this.metadata.bytes.toString('latin1', this.start, this.end)
  }

  takeMetadata(): Metadata | undefined {
    const { metadata } = this
    this.metadata = undefined
    if (metadata instanceof ByteView) return decodeField(metadata, this.start, this.end) as Metadata
    if (typeof metadata !== 'string') return metadata
    return decodeField(new ByteView(Buffer.from(metadata, 'latin1')), 0, metadata.length) as Metadata
  }

  private takeDecoded(fields: Fields): void {
    if (fields.has('timeoutMs')) this.timeoutMs = Math.max(1, fields.integer('timeoutMs'))
    if (fields.has('metadata')) this.metadata = fields.get('metadata', isMetadata)
    if (fields.has('streamWindowBytes')) this.streamWindowBytes = fields.integer('streamWindowBytes', 1, maxWindowBytes)
  }
}
