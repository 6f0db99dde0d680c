/// <reference lib="es2024.string" />
// Sizes and text in the record layout of docs/protocol/encodings.md.
import type { HeadReader } from '../head-reader.js'
import type { HeadWriter } from '../head-writer.js'
import { misfit, unsendable } from '../path-fault.js'
import { isWide, loopChars, writeNarrow } from '../text.js'

const expectedText = 'a string without lone surrogates'
/** As a size's first byte, it says that a u32 follows. */
const longSize = 0xff

export function writeSize(writer: HeadWriter, size: number): void {
  if (size < longSize) writer.byte(size)
  else writeLongSize(writer, size)
}

function writeLongSize(writer: HeadWriter, size: number): void {
  const at = writer.advance(5)
  writer.view.setUint8(at, longSize)
  writer.view.setUint32(at + 1, size, true)
}

export function readSize(reader: HeadReader): number {
  const first = reader.view.getUint8(reader.take(1))
  return first < longSize ? first : reader.view.getUint32(reader.take(4), true)
}

/** Writes what precedes a list's items, and returns their number. */
export function openList(writer: HeadWriter, list: unknown): number {
  if (!Array.isArray(list)) throw misfit('an array', list)
  const { length } = list
  writer.count(length)
  writeSize(writer, length)
  return length
}

export function readListLength(reader: HeadReader): number {
  const length = readSize(reader)
  reader.claim(length)
  return length
}

export function writeKey(writer: HeadWriter, key: unknown): void {
  if (!(key as string).isWellFormed()) throw unsendable(`its key must be ${expectedText}.`)
  writeText(writer, key)
}

export function writeText(writer: HeadWriter, text: unknown): void {
  if (typeof text !== 'string') throw misfit(expectedText, text)
  const { length } = text
  const seen = length > loopChars ? 0xffff : writeNarrow(writer, 1, text)
  if (seen > 0xff) writeOtherText(writer, text, seen)
  else writer.view.setUint8(writer.advance(1 + length), 2 * length)
}

/** For text that is long or wide. `seen` has at least the bits of all its codes. */
function writeOtherText(writer: HeadWriter, text: string, seen: number): void {
  const { length } = text
  const isNarrow = length > loopChars && !isWide(text)
  writeSize(writer, isNarrow ? 2 * length : 2 * length + 1)
  if (!isNarrow && writer.at % 2 === 1) writer.byte(0)
  const at = writer.advance(isNarrow ? length : 2 * length)
  const { view } = writer
  if (length > loopChars) writer.memory.bytes.write(text, at, isNarrow ? 'latin1' : 'utf16le')
  else for (let index = 0; index < length; index++) view.setUint16(at + 2 * index, text.charCodeAt(index), true)
  if ((seen & 0xd800) === 0xd800 && !text.isWellFormed()) throw misfit(expectedText, text)
}

export function readText(reader: HeadReader): string {
  const size = readSize(reader)
  if ((size & 1) === 0) return reader.narrowText(reader.take(size >>> 1))
  reader.take((reader.at - reader.start) & 1)
  return reader.wideText(reader.take(size - 1))
}
