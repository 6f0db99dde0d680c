// Most calls of a deployed service have a deadline and some text as metadata, so those go straight into the frame.
import { type ByteView, keepShapeOf } from '@rdma-rpc/core'
import type { Metadata } from '../api/calls.js'
import { isPlainText, isReservedKey } from '../encoding/msgpack/format.js'
import { KnownKeys } from '../encoding/msgpack/map-key.js'
import { writeText } from '../encoding/text.js'
import { encodeFields } from '../wire/fields.js'
import { closePrefix, EncodedPrefix, mapOffset, type Prefix, paddingRoom } from '../wire/prefix.js'
import { maxSmallMapEntries, metadataKey, timeoutKey } from './call-prefix.js'
import { checkMetadataSize } from './metadata.js'

const knownKeys = new KnownKeys()
const isOwn = Object.prototype.hasOwnProperty

/** The headers of both maps, both keys and a timeout. */
const fixedBytes = mapOffset + 2 + timeoutKey.byteLength + metadataKey.byteLength + 5 + paddingRoom
/** The header of a key and that of its value. */
const entryBytes = 6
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
    if (typeof value !== 'string' || !isPlainText(value) || isReservedKey(key) || ++count > maxSmallMapEntries)
      return Infinity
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
keepShapeOf(TextPrefix)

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

function writeString(memory: ByteView, at: number, text: string): number {
  const guessed = at + headerBytesFor(text.length)
  const size = writeText(memory, guessed, text) - guessed
  const start = at + headerBytesFor(size)
  // Text that is not ASCII has more bytes than characters.
  if (start !== guessed) memory.bytes.copyWithin(start, guessed, guessed + size)
  const token = size < 0x20 ? 0xa0 | size : size <= 0xff ? 0xd9 : 0xda
  if (size >= 0x20) memory.view.setUint16(start - 2, size)
  memory.view.setUint8(at, token)
  return start + size
}

function headerBytesFor(textBytes: number): number {
  return textBytes < 0x20 ? 1 : textBytes <= 0xff ? 2 : 3
}
