/// <reference lib="es2024.string" />
import * as nodeBuffer from 'node:buffer'
import type { HeadReader } from '../head-reader.js'
import type { HeadWriter } from '../head-writer.js'
import { isWide, loopChars, writeNarrow } from '../text.js'
import { Extension } from './format.js'
import { openExtension } from './scalar-writer.js'

/** The longest string whose header is one byte. */
const maxFixedBytes = 31
/**
 * Up to here ASCII is a str, which JavaScript checks quickly and which spares a peer's library a call of its extension
 * hook. Longer text is an extension, which needs no check.
 */
const maxCheckedBytes = 255
/** UTF-16 is a mere copy, but can take twice the room of UTF-8. A head past this size saves room instead. */
const maxUtf16HeadBytes = 16 * 1024 * 1024
/** From here on Node.js 20 converts UTF-8 to UTF-16 twice as fast as V8 decodes it. */
const leastTranscodedBytes = 8192

export function writeString(writer: HeadWriter, text: string): void {
  const { length } = text
  if (length > loopChars) writeLongString(writer, text)
  else if (writeNarrow(writer, length > maxFixedBytes ? 2 : 1, text) >= 0x80) writeUtf8(writer, text)
  else if (length > maxFixedBytes) writer.view.setUint16(writer.advance(2 + length), 0xd900 | length)
  else writer.view.setUint8(writer.advance(1 + length), 0xa0 | length)
}

/** For short text. A lone surrogate takes the three bytes that its code would. */
function writeUtf8(writer: HeadWriter, text: string): void {
  let at = writer.room(2 + 3 * text.length) + 2
  const { view } = writer
  for (let index = 0; index < text.length; index++) {
    const code = text.codePointAt(index) as number
    const following = code < 0x80 ? 0 : code < 0x800 ? 1 : code < 0x10000 ? 2 : 3
    const lead = following === 0 ? 0 : 0xff80 >> following
    view.setUint8(at++, lead | (code >> (6 * following)))
    for (let left = following - 1; left >= 0; left--) view.setUint8(at++, 0x80 | ((code >> (6 * left)) & 0x3f))
    if (following === 3) index++
  }
  view.setUint16(writer.at, 0xd900 | (at - writer.at - 2))
  writer.at = at
}

function writeLongString(writer: HeadWriter, text: string): void {
  const { length } = text
  if (!isWide(text)) {
    writeLatin1(writer, text)
  } else if (writer.at + 2 * length <= maxUtf16HeadBytes || !text.isWellFormed()) {
    const at = openExtension(writer, Extension.utf16, 2 * length)
    writer.memory.bytes.write(text, at, 'utf16le')
  } else {
    const size = Buffer.byteLength(text)
    const at = writer.advance(5 + size)
    writer.view.setUint8(at, 0xdb)
    writer.view.setUint32(at + 1, size)
    writer.memory.bytes.write(text, at + 5)
  }
}

function writeLatin1(writer: HeadWriter, text: string): void {
  const { length } = text
  const at = openExtension(writer, Extension.latin1, length)
  writer.memory.bytes.write(text, at, 'latin1')
  if (length > maxCheckedBytes || !isAscii(writer.view, at, length)) return
  // The header of a str 16 is as long as that of the extension.
  writer.view.setUint8(at - 3, 0xda)
  writer.view.setUint16(at - 2, length)
}

/** Reads a str whose header has been read. */
export function readString(reader: HeadReader, size: number): string {
  const start = reader.take(size)
  if (size <= maxCheckedBytes && isAscii(reader.view, start, size)) return reader.narrowText(start)
  const { bytes } = reader.memory
  return size < leastTranscodedBytes
    ? readUtf8(bytes, start, start + size)
    : readLongUtf8(bytes.subarray(start, start + size))
}

function readLongUtf8(bytes: Buffer): string {
  if (nodeBuffer.isAscii(bytes)) return bytes.toString('latin1')
  // A build of Node.js without ICU cannot transcode.
  if (nodeBuffer.transcode === undefined || !nodeBuffer.isUtf8(bytes)) return readUtf8(bytes, 0, bytes.length)
  return nodeBuffer.transcode(bytes, 'utf8', 'utf16le').toString('utf16le')
}

function isAscii(view: DataView, start: number, size: number): boolean {
  let seen = 0
  if (size < 4) for (let index = 0; index < size; index++) seen |= view.getUint8(start + index)
  else {
    // The last word overlaps the one before it.
    const last = start + size - 4
    for (let at = start; at < last; at += 4) seen |= view.getInt32(at, true)
    seen |= view.getInt32(last, true)
  }
  return (seen & 0x80808080) === 0
}

export function readUtf8(bytes: Buffer, start: number, end: number): string {
  const text = bytes.toString(undefined, start, end)
  return text.includes('\ufffd') ? readWithSurrogates(bytes.subarray(start, end)) : text
}

/** Node takes a lone surrogate for a fault. */
function readWithSurrogates(bytes: Buffer): string {
  const units = Buffer.allocUnsafe(2 * bytes.length)
  let size = 0
  let done = 0
  for (let at = 0; at + 2 < bytes.length; at++) {
    if (bytes[at] !== 0xed) continue
    const rest = bytes.readUInt16BE(at + 1)
    if ((rest & 0xe0c0) !== 0xa080) continue
    if (at > done) size += units.write(bytes.toString(undefined, done, at), size, 'utf16le')
    size = units.writeUInt16LE(0xd000 | ((rest >> 2) & 0xfc0) | (rest & 0x3f), size)
    done = at + 3
    at += 2
  }
  return units.toString('utf16le', 0, size) + bytes.toString(undefined, done)
}
