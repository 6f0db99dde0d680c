/// <reference lib="es2024.string" />
// The parts of the record layout, and the failures, that the generated and the interpreted coders share.
import { RpcError } from '@rdma-rpc/core'
import { cutShort, describeValue, formatPath, malformed, shorten } from '../faults.js'
import type { HeadReader } from '../head-reader.js'
import type { HeadWriter } from '../head-writer.js'
import { readWholeValue } from '../msgpack/value-encoding.js'
import { misfit, PathFault, unsendable } from '../path-fault.js'
import { isWide, loopChars, writeNarrow } from '../text.js'
import { textType } from './leaves.js'
import type { ChoicePlan, ScalarPlan, ValuePlan } from './plan.js'
import { mustBe } from './value-types.js'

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

export function writeText(writer: HeadWriter, text: unknown): void {
  if (typeof text !== 'string' || !tryText(writer, text)) throw misfit(textType.expects, text)
}

export function writeKey(writer: HeadWriter, key: string): void {
  if (!tryText(writer, key)) throw unsendable(`its key must be ${textType.expects}.`)
}

/** Returns false for text with a lone surrogate. */
function tryText(writer: HeadWriter, text: string): boolean {
  const { length } = text
  if (length > loopChars) return tryLongText(writer, text)
  const at = writer.room(1 + length)
  if (writeNarrow(writer.view, at + 1, text) > 0xff) return tryWideText(writer, text)
  writer.view.setUint8(at, 2 * length)
  writer.at = at + 1 + length
  return true
}

function tryLongText(writer: HeadWriter, text: string): boolean {
  if (isWide(text)) return tryWideText(writer, text)
  writeSize(writer, 2 * text.length)
  const at = writer.advance(text.length)
  writer.memory.bytes.write(text, at, 'latin1')
  return true
}

function tryWideText(writer: HeadWriter, text: string): boolean {
  const { length } = text
  writeSize(writer, 2 * length + 1)
  if (writer.at % 2 === 1) writer.byte(0)
  const at = writer.advance(2 * length)
  if (length > loopChars) {
    writer.memory.bytes.write(text, at, 'utf16le')
    return text.isWellFormed()
  }
  const { view } = writer
  let hasSurrogate = false
  for (let index = 0; index < length; index++) {
    const code = text.charCodeAt(index)
    hasSurrogate ||= (code & 0xf800) === 0xd800
    view.setUint16(at + 2 * index, code, true)
  }
  return !hasSurrogate || text.isWellFormed()
}

export function readText(reader: HeadReader): string {
  const size = readSize(reader)
  if ((size & 1) === 0) return reader.narrowText(reader.take(size >>> 1))
  reader.take((reader.at - reader.start) & 1)
  return reader.wideText(reader.take(size - 1))
}

/** A field that holds a MessagePack value has its length first, so that a reader can skip a type that it does not know. */
export function writeEmbedded(writer: HeadWriter, { type }: ValuePlan, value: unknown): void {
  const start = writer.advance(4)
  type.write(writer, value)
  writer.view.setUint32(start, writer.at - start - 4, true)
}

export function readEmbedded(reader: HeadReader, { type, isWanted }: ValuePlan): unknown {
  const length = reader.view.getUint32(reader.take(4), true)
  const start = reader.take(length)
  if (!isWanted) return undefined
  reader.at = start
  const value = readWholeValue(reader)
  if (reader.at !== start + length) throw cutShort()
  if (type.accepts(value)) return value
  throw unreadable(mustBe(type.expects, value))
}

export function refuseCase({ cases }: ChoicePlan, given: unknown): never {
  const choices = shorten(cases.map(({ name }) => JSON.stringify(name)).join(', '), 200)
  const other = typeof given === 'string' ? 'another string' : describeValue(given)
  throw unsendable(`it must be one of ${choices}, not ${other}.`)
}

export function refuseUnknownCase({ cases }: ChoicePlan, index: number): never {
  const name = cases[index]?.name
  if (name === undefined) throw malformed('it has a case that its schema lacks')
  throw unreadable(`is the case ${JSON.stringify(shorten(name, 40))}, which its receiver lacks. ${updateAdvice}`)
}

/** For a number that was written as another type. */
export function convertNumber({ convert, wanted }: ScalarPlan, value: unknown): unknown {
  const converted = convert?.(value)
  if (converted !== undefined) return converted
  throw unreadable(`is ${describeValue(value)}, but its receiver takes ${wanted.expects}. ${updateAdvice}`)
}

const updateAdvice = "Update the receiver's schema."

function unreadable(what: string): PathFault {
  return new PathFault((path) => new RpcError('INVALID_ARGUMENT', `${formatPath(path)} ${what}`))
}
