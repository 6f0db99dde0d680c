import { ByteView } from '@rdma-rpc/core'
import { paddingAfter } from '../binary.js'
import { borrowAboveBytes, type MessageSink } from '../encoding.js'
import { writeAscii } from '../text.js'
import {
  fitsIn64Bits,
  isPlainText,
  isReservedKey,
  sideAlignment,
  sideHeaderBytes,
  sideTableMark,
  smallMessageBytes,
} from './format.js'
import type { SplitValue } from './split.js'

// Every function here takes the offset to write at, and returns where it ended, or `declined`.
const declined = -1
/** A value starts within `smallMessageBytes`, and one of fixed size or a short string ends within this much more. */
const slackBytes = 128
const wordCopyBytes = 256

// Getters run while a value is read, and may make calls of their own, so the send buffer is reserved only afterwards.
const { bytes, view } = new ByteView(Buffer.alloc(smallMessageBytes + slackBytes))
let busy = false

const isOwn = Object.prototype.hasOwnProperty

/** Sends small, plain data in one pass, as the very bytes that msgpackr writes. Returns false for anything else. */
export function writeSmall(value: unknown, sink: MessageSink): boolean {
  if (busy) return false
  busy = true
  try {
    const length = writeValue(value, 0, sink.maxDepth)
    if (length === declined || length > smallMessageBytes) return false
    const at = sink.reserve(length)
    copyOut(sink.memory, at, length)
    sink.commit(at + length)
    return true
  } finally {
    busy = false
  }
}

/** The same for a value with a side table, if it borrows nothing. No getter is left in it, and its depth is checked. */
export function writeSmallSplit({ body, patch, binaries }: SplitValue, sink: MessageSink): boolean {
  if (busy) return false
  const bodyEnd = writeValue(body, writeByte(0x92, sideHeaderBytes), smallMessageBytes)
  const headBytes = bodyEnd === declined ? declined : writeValue(patch, bodyEnd, smallMessageBytes)
  if (headBytes === declined || headBytes > smallMessageBytes) return false
  let length = headBytes
  for (const binary of binaries) length += paddingAfter(length, sideAlignment) + binary.length
  if (length > borrowAboveBytes) return false
  view.setUint32(0, sideTableMark, true)
  view.setUint32(4, headBytes - sideHeaderBytes, true)
  const start = sink.reserve(length)
  const { memory } = sink
  copyOut(memory, start, headBytes)
  let at = start + headBytes
  for (const binary of binaries) {
    while (paddingAfter(at - start, sideAlignment) > 0) memory.bytes[at++] = 0
    memory.bytes.set(binary, at)
    at += binary.length
  }
  sink.commit(at)
  return true
}

function copyOut(memory: ByteView, at: number, length: number): void {
  if (length > wordCopyBytes) {
    memory.bytes.set(new Uint8Array(bytes.buffer, bytes.byteOffset, length), at)
    return
  }
  const target = memory.view
  let done = 0
  for (; done + 4 <= length; done += 4) target.setInt32(at + done, view.getInt32(done, true), true)
  for (; done < length; done++) target.setUint8(at + done, view.getUint8(done))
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
    return prototype === Object.prototype ? writeObject(value as Record<string, unknown>, at, depthLeft - 1) : declined
  }
  if (typeof value === 'boolean') return writeByte(value ? 0xc3 : 0xc2, at)
  return typeof value === 'bigint' ? writeBigInt(value, at) : declined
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
  let at = length < 0x10 ? writeByte(0x90 | length, start) : write16(0xdc, length, start)
  for (let index = 0; index < length && at !== declined; index++) at = writeValue(array[index], at, depthLeft)
  return at
}

function writeObject(object: Record<string, unknown>, start: number, depthLeft: number): number {
  let at = start + 1
  let count = 0
  // In this form V8 reads keys and values straight from the object's shape, and drops the check for inherited keys.
  for (const key in object) {
    if (!isOwn.call(object, key)) continue
    if (at > smallMessageBytes || isReservedKey(key)) return declined
    at = writeString(key, at)
    if (at === declined) return declined
    at = writeValue(object[key], at, depthLeft)
    if (at === declined) return declined
    count++
  }
  if (count < 0x10) {
    bytes[start] = 0x80 | count
    return at
  }
  if (at > smallMessageBytes) return declined
  bytes.copyWithin(start + 3, start + 1, at)
  write16(0xde, count, start)
  return at + 2
}
