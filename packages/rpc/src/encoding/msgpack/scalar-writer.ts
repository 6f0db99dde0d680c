import type { HeadWriter } from '../head-writer.js'
import { Constant, Extension } from './format.js'

/** Writes `token` and a length of 16 bits, or the next token and one of 32 bits. */
export function writeSized(writer: HeadWriter, token: number, length: number): void {
  if (length < 0x10000) write16(writer, token, length)
  else write32(writer, token + 1, length)
}

export function write8(writer: HeadWriter, token: number, value: number): void {
  const at = writer.advance(2)
  writer.view.setUint16(at, (token << 8) | (value & 0xff))
}

function write16(writer: HeadWriter, token: number, value: number): void {
  const at = writer.advance(3)
  writer.view.setUint8(at, token)
  writer.view.setUint16(at + 1, value)
}

function write32(writer: HeadWriter, token: number, value: number): void {
  const at = writer.advance(5)
  writer.view.setUint8(at, token)
  writer.view.setUint32(at + 1, value)
}

/** Writes an extension's header, steps over its data, and returns the offset at which to write that. */
export function openExtension(writer: HeadWriter, type: number, bytes: number): number {
  writer.room(6 + bytes)
  if (bytes < 0x100) write8(writer, 0xc7, bytes)
  else writeSized(writer, 0xc8, bytes)
  writer.byte(type)
  return writer.advance(bytes)
}

export function writeConstant(writer: HeadWriter, constant: number): void {
  write16(writer, 0xd4, (Extension.constant << 8) | constant)
}

export function writeNumber(writer: HeadWriter, value: number): void {
  if (value >>> 0 !== value || Object.is(value, -0)) writeOtherNumber(writer, value)
  else if (value < 0x80) writer.byte(value)
  else if (value < 0x100) write8(writer, 0xcc, value)
  else writeSized(writer, 0xcd, value)
}

function writeOtherNumber(writer: HeadWriter, value: number): void {
  if (!Number.isInteger(value) || value === 0 || Math.abs(value) > 2 ** 53) {
    const at = writer.advance(9)
    writer.view.setUint8(at, 0xcb)
    writer.view.setFloat64(at + 1, value)
  } else if ((value | 0) !== value) {
    writer.byte(0xd3)
    writeInt64(writer, value)
  } else if (value >= -0x20) writer.byte(value)
  else if (value >= -0x80) write8(writer, 0xd0, value)
  else if (value >= -0x8000) write16(writer, 0xd1, value)
  else write32(writer, 0xd2, value)
}

function writeInt64(writer: HeadWriter, value: number): void {
  const at = writer.advance(8)
  writer.view.setInt32(at, Math.floor(value / 2 ** 32))
  writer.view.setUint32(at + 4, value >>> 0)
}

export function writeBigInt(writer: HeadWriter, value: bigint): void {
  if (BigInt.asIntN(64, value) === value) {
    const at = openExtension(writer, Extension.bigint, 8)
    writer.view.setBigInt64(at, value)
    return
  }
  // Only hexadecimal is converted in linear time.
  const bytes = (value.toString(16).length >> 1) + 1
  const at = openExtension(writer, Extension.bigint, bytes)
  const digits = BigInt.asUintN(8 * bytes, value).toString(16)
  writer.memory.bytes.write(digits.padStart(2 * bytes, '0'), at, 'hex')
}

/** As MessagePack's timestamp of 96 bits, which holds every date. */
export function writeDate(writer: HeadWriter, milliseconds: number): void {
  writer.count(0)
  if (Number.isNaN(milliseconds)) {
    writeConstant(writer, Constant.invalidDate)
    return
  }
  const seconds = Math.floor(milliseconds / 1000)
  write8(writer, 0xc7, 12)
  write32(writer, Extension.timestamp, (milliseconds - 1000 * seconds) * 1e6)
  writeInt64(writer, seconds)
}
