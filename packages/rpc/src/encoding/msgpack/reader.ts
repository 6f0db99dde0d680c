// Reads MessagePack in one pass, straight from the receive buffer. msgpackr cannot read for us: it bounds neither depth
// nor heap, and it runs the extensions that any part of the program has registered.
import { RpcError } from '@rdma-rpc/core'
import { malformed } from '../faults.js'
import type { HeadReader } from '../head-reader.js'
import { RecordBuilder, startsWithDigit } from '../record-builder.js'
import { checkSpread } from './collisions.js'
import { readBinary, readExtension } from './extension-reader.js'
import { Constant, Extension, Kind } from './format.js'
import { keyInSlot, slotOfKey } from './key-cache.js'
import { generateObjectReader, maxShapeKeys, type ObjectReader } from './object-reader.js'
import { ShapeCache, shapeSlotOf } from './shape-cache.js'
import { readString } from './strings.js'

type Entries = Record<string, unknown>

const tooDeep = () =>
  new RpcError('RESOURCE_EXHAUSTED', 'It nests too deeply. Flatten it, or raise maxDepth on both ends.')

/** Generated code takes much stack, of which the deepest values that may be allowed have none to spare. */
const generatedLevels = 64
/** V8 keeps an object with more keys as a hash table. Its keys are data, and would only crowd the key cache. */
const maxRecordKeys = 128
const noSlot = -1
const shapes = new ShapeCache<ObjectReader>()

export function readValue(reader: HeadReader, depthLeft: number): unknown {
  const token = reader.view.getUint8(reader.take(1))
  if (token < 0x80) return token
  if (token < 0x90) return readMap(reader, token & 0x0f, depthLeft)
  if (token < 0xa0) return readArray(reader, token & 0x0f, depthLeft)
  if (token < 0xc0) return readString(reader, token & 0x1f)
  if (token >= 0xe0) return token - 0x100
  const { view } = reader
  // biome-ignore format: a table reads best with one row a line
  switch (token) {
    case 0xc0: return null
    case 0xc2: return false
    case 0xc3: return true
    case 0xc4: case 0xc5: case 0xc6: return readBinary(reader, Kind.buffer, reader.take(readLength(reader, token - 0xc4)))
    case 0xc7: case 0xc8: case 0xc9: return readExtension(reader, readLength(reader, token - 0xc7))
    case 0xca: return view.getFloat32(reader.take(4))
    case 0xcb: return view.getFloat64(reader.take(8))
    case 0xcc: return view.getUint8(reader.take(1))
    case 0xcd: return view.getUint16(reader.take(2))
    case 0xce: return view.getUint32(reader.take(4))
    case 0xcf: return readLongInteger(view.getUint32(reader.take(4)), view.getUint32(reader.take(4)))
    case 0xd0: return view.getInt8(reader.take(1))
    case 0xd1: return view.getInt16(reader.take(2))
    case 0xd2: return view.getInt32(reader.take(4))
    case 0xd3: return readLongInteger(view.getInt32(reader.take(4)), view.getUint32(reader.take(4)))
    case 0xd4: case 0xd5: case 0xd6: case 0xd7: case 0xd8: return readExtension(reader, 1 << (token - 0xd4))
    case 0xd9: case 0xda: case 0xdb: return readString(reader, readLength(reader, token - 0xd9))
    case 0xdc: case 0xdd: return readArray(reader, readLength(reader, token - 0xdb), depthLeft)
    case 0xde: case 0xdf: return readMap(reader, readLength(reader, token - 0xdd), depthLeft)
    default: throw malformed('MessagePack has no type 0xc1')
  }
}

/** `width` is 0, 1 or 2 for a length of 8, 16 or 32 bits. */
function readLength(reader: HeadReader, width: number): number {
  const { view } = reader
  const at = reader.take(1 << width)
  return width === 0 ? view.getUint8(at) : width === 1 ? view.getUint16(at) : view.getUint32(at)
}

function readLongInteger(high: number, low: number): number | bigint {
  const isNumber = high >= -(2 ** 21) && (high < 2 ** 21 || (high === 2 ** 21 && low === 0))
  return isNumber ? high * 2 ** 32 + low : (BigInt(high) << 32n) + BigInt(low)
}

// The next two read any value. They are quick for what a field usually holds, and small enough for V8 to inline.

function readLikelyNumber(reader: HeadReader, depthLeft: number): unknown {
  const { view, at, end } = reader
  const token = at < end ? view.getUint8(at) : 0xc1
  if (token < 0x80) return view.getUint8(reader.take(1))
  if (token === 0xcd) return view.getUint16(reader.take(3) + 1)
  return token === 0xcb ? view.getFloat64(reader.take(9) + 1) : readValue(reader, depthLeft)
}

function readLikelyString(reader: HeadReader, depthLeft: number): unknown {
  const { view, at, end } = reader
  const token = at < end ? view.getUint8(at) : 0xc1
  if ((token & 0xe0) !== 0xa0) return readValue(reader, depthLeft)
  reader.at = at + 1
  return readString(reader, token & 0x1f)
}

function readArray(reader: HeadReader, length: number, depthLeft: number): object {
  if (depthLeft <= 0) throw tooDeep()
  reader.claim(length)
  const { view, at } = reader
  if (length > 0 && at + 3 <= reader.end && view.getUint16(at) === (0xd400 | Extension.constant)) {
    const tag = view.getUint8(at + 2)
    if (tag >= Constant.map) return readTagged(reader, tag, length - 1, depthLeft - 1)
  }
  return readMembers(reader, length, depthLeft - 1)
}

function readMembers(reader: HeadReader, length: number, depthLeft: number): unknown[] {
  const members = new Array<unknown>(length)
  for (let index = 0; index < length; index++) members[index] = readValue(reader, depthLeft)
  return members
}

function readTagged(reader: HeadReader, tag: number, length: number, depthLeft: number): object {
  reader.take(3)
  const members = readMembers(reader, length, depthLeft)
  if (tag === Constant.set) {
    checkSpread(members, 1)
    return new Set(members)
  }
  if (length % 2 === 0) {
    if (tag === Constant.map) return mapOf(members)
    if (tag === Constant.bareObject && hasTextKeys(members)) return fill(reader, Object.create(null), members)
  }
  throw malformed('a tag does not fit its array')
}

function readMap(reader: HeadReader, count: number, depthLeft: number): object {
  if (depthLeft <= 0) throw tooDeep()
  reader.claim(2 * count)
  if (count > maxRecordKeys) return readDictionary(reader, count, depthLeft - 1)
  if (count === 0 || count > maxShapeKeys || reader.source.maxDepth - depthLeft > generatedLevels) {
    return readEntries(reader, {}, count, depthLeft - 1, noSlot)
  }
  const slot = shapeSlotOf(hashShape(reader, count))
  const read = shapes.get(slot)
  return read === undefined
    ? readEntries(reader, {}, count, depthLeft - 1, slot)
    : read(reader, count, depthLeft - 1, slot)
}

/** By the number of keys and the start of the first. */
function hashShape({ view, at, end }: HeadReader, count: number): number {
  if (at + 4 > end) return count
  const word = view.getInt32(at, true)
  const length = word & 0x1f
  return (length < 3 ? word & ((0x100 << (8 * length)) - 1) : word) ^ (count << 26)
}

/** Reads the entries that `record` lacks, and pays for code for its keys in that slot of `shapes`. */
function readEntries(reader: HeadReader, record: Entries, count: number, depthLeft: number, shapeSlot: number): object {
  const { memory, view, end } = reader
  let keysHash = 0
  for (let left = count; left > 0; left--) {
    const { at } = reader
    const token = at < end ? view.getUint8(at) : 0
    const keyEnd = at + 1 + (token & 0x1f)
    const slot = (token & 0xe0) === 0xa0 && keyEnd <= end ? slotOfKey(memory, at + 1, keyEnd) : noSlot
    const key = slot === noSlot ? undefined : keyInSlot(slot)
    if (key === undefined) return readOtherEntries(reader, record, [], left, depthLeft)
    reader.at = keyEnd
    keysHash = (Math.imul(keysHash, 1031) + slot) | 0
    record[key] = readValue(reader, depthLeft)
  }
  if (shapeSlot !== noSlot && shapes.pay(shapeSlot, keysHash, count)) {
    shapes.set(shapeSlot, generateObjectReader(record, { readValue, readLikelyNumber, readLikelyString, readEntries }))
  }
  return record
}

/** An object without a prototype is a hash table from the start, and takes any name as data. */
function readDictionary(reader: HeadReader, count: number, depthLeft: number): object {
  const record: Entries = Object.create(null)
  for (let left = count; left > 0; left--) {
    const key = readLikelyString(reader, depthLeft)
    if (typeof key !== 'string' || startsWithDigit(key)) {
      return readOtherEntries(reader, Object.setPrototypeOf(record, Object.prototype), [key], left, depthLeft)
    }
    record[reader.checkKey(key)] = readLikelyNumber(reader, depthLeft)
  }
  return Object.setPrototypeOf(record, Object.prototype)
}

/** Goes on from the first key that is long, needs care, or is no string. `members` holds that key if it has been read. */
function readOtherEntries(
  reader: HeadReader,
  record: Entries,
  members: unknown[],
  count: number,
  depthLeft: number,
): object {
  while (members.length < 2 * count) members.push(readValue(reader, depthLeft))
  return hasTextKeys(members) ? fill(reader, record, members) : mapOf(Object.entries(record).flat().concat(members))
}

// In the rest, `members` are keys and values in turn.

function hasTextKeys(members: readonly unknown[]): boolean {
  for (let index = 0; index < members.length; index += 2) if (typeof members[index] !== 'string') return false
  return true
}

function fill(reader: HeadReader, record: Entries, members: readonly unknown[]): object {
  const builder = new RecordBuilder(record)
  for (let index = 0; index < members.length; index += 2) {
    builder.set(reader.checkKey(members[index] as string), members[index + 1])
  }
  return record
}

function mapOf(members: readonly unknown[]): object {
  checkSpread(members, 2)
  const map = new Map<unknown, unknown>()
  for (let index = 0; index < members.length; index += 2) map.set(members[index], members[index + 1])
  return map
}
