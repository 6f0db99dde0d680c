// A long array of nothing but numbers travels as elements of one size, so each end runs a loop without branches.
import { malformed } from '../faults.js'
import type { HeadReader } from '../head-reader.js'
import type { HeadWriter } from '../head-writer.js'
import { Extension, Kind } from './format.js'
import { openExtension } from './scalar-writer.js'

/** A shorter run would not repay the call of a peer's extension hook. */
export const leastRunLength = 64

/** Returns false, with nothing written, if a member is no number. */
export function writeNumberRun(writer: HeadWriter, array: readonly unknown[]): boolean {
  const first = array.at(0)
  if (typeof first !== 'number') return false
  // V8 converts all arrays that one loop reads to the most general layout among them, so integers and floats each have theirs.
  const isWhole = (first | 0) === first
  return (isWhole && integerRuns.some((run) => writeIntegers(writer, array, run))) || writeFloats(writer, array)
}

/** Each is tried in turn, and one that is too narrow mostly fails within a few members. */
const integerRuns = [
  { kind: Kind.uint8, size: 1, mask: 0xff },
  { kind: Kind.uint16, size: 2, mask: 0xffff },
  { kind: Kind.int32, size: 4, mask: -1 },
]

function writeIntegers(
  writer: HeadWriter,
  array: readonly unknown[],
  { kind, size, mask }: (typeof integerRuns)[0],
): boolean {
  const { length } = array
  const start = writer.at
  let at = openRun(writer, kind, size * length)
  // Each member is written as four bytes, of which the next overwrites the surplus.
  writer.room(4)
  const { view } = writer
  for (let index = 0; index < length; index++, at += size) {
    const item = array[index]
    if (typeof item !== 'number' || (item & mask) !== item || Object.is(item, -0)) return undo(writer, start)
    view.setInt32(at, item, true)
  }
  return true
}

function writeFloats(writer: HeadWriter, array: readonly unknown[]): boolean {
  const { length } = array
  const start = writer.at
  const at = openRun(writer, Kind.float64, 8 * length)
  const { view } = writer
  for (let index = 0; index < length; index++) {
    const item = array[index]
    if (typeof item !== 'number') return undo(writer, start)
    view.setFloat64(at + 8 * index, item, true)
  }
  return true
}

function openRun(writer: HeadWriter, kind: number, bytes: number): number {
  const at = openExtension(writer, Extension.numbers, 1 + bytes)
  writer.view.setUint8(at, kind)
  return at + 1
}

function undo(writer: HeadWriter, start: number): false {
  writer.at = start
  return false
}

/** The extension's data lies from `start` up to the position. */
export function readNumberRun(reader: HeadReader, start: number): number[] {
  const { view } = reader
  const kind = start < reader.at ? view.getUint8(start) : 0
  const size = kind === Kind.uint8 ? 1 : kind === Kind.uint16 ? 2 : kind === Kind.int32 ? 4 : 8
  const length = (reader.at - start - 1) / size
  if (!Number.isInteger(length) || (size === 8 && kind !== Kind.float64)) throw malformed('a run of numbers is wrong')
  reader.claim(length)
  return size === 8 ? readFloats(view, start + 1, length) : readIntegers(view, start + 1, length, size)
}

function readIntegers(view: DataView, at: number, length: number, size: number): number[] {
  const array = new Array<number>(length)
  if (size === 1) for (let index = 0; index < length; index++) array[index] = view.getUint8(at + index)
  else if (size === 2) for (let index = 0; index < length; index++) array[index] = view.getUint16(at + 2 * index, true)
  else for (let index = 0; index < length; index++) array[index] = view.getInt32(at + 4 * index, true)
  return array
}

function readFloats(view: DataView, at: number, length: number): number[] {
  const array = new Array<number>(length)
  for (let index = 0; index < length; index++) array[index] = view.getFloat64(at + 8 * index, true)
  return array
}
