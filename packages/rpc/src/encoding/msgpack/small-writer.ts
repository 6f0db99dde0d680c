import { types } from 'node:util'
import { ByteView } from '@rdma-rpc/core'
import { bytesOf, copyRange, isDetached, rangeOf } from '../binary.js'
import { BinaryWriter } from '../binary-section.js'
import type { MessageSink } from '../encoding.js'
import { writeAscii } from '../text.js'
import {
  fitsIn64Bits,
  isPlainText,
  isReservedKey,
  Kind,
  type Patch,
  type PatchList,
  sideAlignment,
  sideHeaderBytes,
  sideTableMark,
  viewKinds,
} from './format.js'
import { KnownKeys } from './map-key.js'
import { estimateCells, minRows } from './table.js'

/** From here on rows are quicker as a table, even if they would fit. */
const minTableCells = 96

/** For a message up to this size, copying it for msgpackr would cost more than writing it. */
export const smallMessageBytes = 2048

// Every function here takes the offset to write at, and returns where it ended, or `declined`.
const declined = -1
/** A value starts within `smallMessageBytes`, and one of fixed size or a short string ends within this much more. */
const slackBytes = 128
/** Leaves room for the header of a side table, and for the array around body and patch. */
const bodyStart = sideHeaderBytes + 1

// Getters run while a value is read, and may make calls of their own, so the send buffer is reserved only afterwards.
const scratch = new ByteView(Buffer.alloc(smallMessageBytes + slackBytes))
const { bytes, view } = scratch
/** Undefined unless a message is being written. */
let currentSink: MessageSink | undefined
/** Of the value that was written last, until its container takes it. */
let patch: Patch | undefined
let binaries: BinaryWriter | undefined

const knownKeys = new KnownKeys()
const isOwn = Object.prototype.hasOwnProperty

/** Sends a small value in one pass, as the very bytes that the general path writes. Returns false for anything else. */
export function writeSmall(value: unknown, sink: MessageSink): boolean {
  if (currentSink !== undefined) return false
  currentSink = sink
  patch = undefined
  try {
    let end = writeValue(value, bodyStart, sink.maxDepth)
    const start = patch === undefined ? bodyStart : 0
    if (end !== declined && patch !== undefined) end = writeSideTable(patch, end)
    if (end === declined || end > smallMessageBytes) return false
    if (binaries === undefined) copyOut(sink, start, end - start)
    else binaries.commit([rangeOf(scratch, 0, end)], sink)
    return true
  } finally {
    binaries = undefined
    currentSink = undefined
  }
}

function writeSideTable(table: Patch, at: number): number {
  patch = undefined
  const end = writeValue(table, at, smallMessageBytes)
  view.setUint32(0, sideTableMark, true)
  view.setUint32(4, end - sideHeaderBytes, true)
  bytes[sideHeaderBytes] = 0x92
  return end
}

function copyOut(sink: MessageSink, start: number, length: number): void {
  const at = sink.reserve(length)
  copyRange(scratch, start, length, sink.memory, at)
  sink.commit(at + length)
}

function writeValue(value: unknown, at: number, depthLeft: number): number {
  if (at > smallMessageBytes) return declined
  if (typeof value === 'string') return writeString(value, at)
  if (typeof value === 'number') return writeNumber(value, at)
  if (typeof value === 'object') {
    if (value === null) return writeByte(0xc0, at)
    if (depthLeft <= 0) return declined
    const prototype = Object.getPrototypeOf(value)
    if (Array.isArray(value)) return prototype === Array.prototype ? writeArray(value, at, depthLeft - 1) : declined
    if (prototype === Object.prototype) return writeObject(value as Record<string, unknown>, at, depthLeft - 1)
  }
  return typeof value === 'boolean' ? writeByte(value ? 0xc3 : 0xc2, at) : writeRare(value, at)
}

function writeRare(value: unknown, at: number): number {
  if (typeof value === 'bigint') return writeBigInt(value, at)
  if (value === undefined) {
    patch = Kind.undefined
    return writeByte(0xc0, at)
  }
  const prototype: unknown = Object.getPrototypeOf(value)
  if (ArrayBuffer.isView(value)) {
    patch = viewKinds.get(prototype)
    if (patch === undefined || isDetached(value.buffer)) return declined
    binaries ??= new BinaryWriter()
    return writeNumber(binaries.add(bytesOf(value), sideAlignment), at)
  }
  if (prototype !== Date.prototype || !types.isDate(value)) return declined
  patch = Kind.date
  return writeNumber(value.getTime(), at)
}

/** Moves the patch of the child at `key` into that of its container. */
function adopt(list: PatchList = [Kind.asItIs], key: string | number, child: Patch): PatchList {
  list.push(key, child)
  patch = undefined
  return list
}

function writeByte(byte: number, at: number): number {
  bytes[at] = byte
  return at + 1
}

function write8(token: number, value: number, at: number): number {
  bytes[at] = token
  bytes[at + 1] = value
  return at + 2
}

function write16(token: number, value: number, at: number): number {
  bytes[at] = token
  view.setUint16(at + 1, value)
  return at + 3
}

function write32(token: number, value: number, at: number): number {
  bytes[at] = token
  view.setUint32(at + 1, value)
  return at + 5
}

function writeNumber(value: number, at: number): number {
  if (value >>> 0 === value) {
    if (value < 0x80) return Object.is(value, -0) ? declined : writeByte(value, at)
    if (value < 0x100) return write8(0xcc, value, at)
    return value < 0x10000 ? write16(0xcd, value, at) : write32(0xce, value, at)
  }
  if ((value | 0) === value) {
    if (value >= -0x20) return writeByte(value, at)
    if (value >= -0x80) return write8(0xd0, value, at)
    return value >= -0x8000 ? write16(0xd1, value, at) : write32(0xd2, value, at)
  }
  bytes[at] = 0xcb
  view.setFloat64(at + 1, value)
  return at + 9
}

function writeBigInt(value: bigint, at: number): number {
  if (!fitsIn64Bits(value)) return declined
  bytes[at] = value < 2n ** 63n ? 0xd3 : 0xcf
  view.setBigUint64(at + 1, value)
  return at + 9
}

function writeString(text: string, at: number): number {
  const { length } = text
  if (length < 0x20 && writeAscii(bytes, at + 1, text)) {
    bytes[at] = 0xa0 | length
    return at + 1 + length
  }
  return writeLongString(text, at)
}

function writeLongString(text: string, at: number): number {
  const { length } = text
  if (length >= 0x20 && length < 0x40 && writeAscii(bytes, at + 2, text)) return write8(0xd9, length, at) + length
  if (at + length > smallMessageBytes || !isPlainText(text)) return declined
  const size = Buffer.byteLength(text)
  if (at + size > smallMessageBytes) return declined
  const start =
    size < 0x20 ? writeByte(0xa0 | size, at) : size < 0x100 ? write8(0xd9, size, at) : write16(0xda, size, at)
  return start + bytes.write(text, start)
}

function writeArray(array: unknown[], start: number, depthLeft: number): number {
  const { length } = array
  if (start + length > smallMessageBytes) return declined
  if (length >= minRows && estimateCells(array) >= minTableCells && currentSink?.acceptTables?.()) return declined
  let at = length < 0x10 ? writeByte(0x90 | length, start) : write16(0xdc, length, start)
  let list: PatchList | undefined
  for (let index = 0; index < length && at !== declined; index++) {
    at = writeValue(array[index], at, depthLeft)
    if (patch === undefined) continue
    if (!(index in array)) return declined
    list = adopt(list, index, patch)
  }
  patch = list
  return at
}

function writeObject(object: Record<string, unknown>, start: number, depthLeft: number): number {
  let at = start + 1
  let count = 0
  let list: PatchList | undefined
  // In this form V8 reads keys and values straight from the object's shape, and drops the check for inherited keys.
  for (const key in object) {
    if (!isOwn.call(object, key)) continue
    if (at > smallMessageBytes || isReservedKey(key)) return declined
    at = knownKeys.get(key)?.write(view, at) ?? writeString(key, at)
    if (at === declined) return declined
    at = writeValue(object[key], at, depthLeft)
    if (at === declined) return declined
    if (patch !== undefined) list = adopt(list, key, patch)
    count++
  }
  patch = list
  if (count < 0x10) {
    bytes[start] = 0x80 | count
    return at
  }
  if (at > smallMessageBytes) return declined
  bytes.copyWithin(start + 3, start + 1, at)
  write16(0xde, count, start)
  return at + 2
}
