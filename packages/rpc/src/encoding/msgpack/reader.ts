import { type ByteView, noMemory, RpcError } from '@rdma-rpc/core'
import { allowance } from '../allowance.js'
import { cutShort, malformed } from '../faults.js'
import { RecordBuilder, recordOf } from '../record-builder.js'
import { readText } from '../text.js'
import { readKey, readOrdinaryKey } from './key-cache.js'
import { generateObjectReader, maxShapeKeys, type ObjectReader, type ReaderParts } from './object-reader.js'
import { ShapeCache } from './shape-cache.js'

const tooDeep = () =>
  new RpcError('RESOURCE_EXHAUSTED', 'It nests too deeply. Flatten it, or raise maxDepth on both ends.')
const badKey = () => malformed('a key is no string, or is __proto__')

// No user code runs while a message is read, so one cursor serves the thread.
const cursor = { memory: noMemory, view: noMemory.view, at: 0, end: 0, leastDepthLeft: 0 }
/** Generated code takes much stack, of which the deepest values that may be allowed have none to spare. */
const generatedLevels = 64
const shapes = new ShapeCache<ObjectReader>()

/**
 * Reads plain MessagePack in one pass, straight from the receive buffer. Each length is read once and then checked, so
 * bytes that a peer changes meanwhile do no harm. msgpackr cannot read for us: it bounds neither depth nor heap, and
 * it runs extensions.
 */
export function readPlain(memory: ByteView, start: number, end: number, maxDepth: number): unknown {
  cursor.memory = memory
  cursor.view = memory.view
  cursor.at = start
  cursor.end = end
  cursor.leastDepthLeft = maxDepth - generatedLevels
  try {
    const value = readValue(maxDepth)
    if (cursor.at !== end) throw malformed('bytes follow the value')
    return value
  } finally {
    cursor.memory = noMemory
    cursor.view = noMemory.view
  }
}

/** Steps over `count` bytes, and returns where they start. */
function take(count: number): number {
  const start = cursor.at
  if (count > cursor.end - start) throw cutShort()
  cursor.at = start + count
  return start
}

function readValue(depthLeft: number): unknown {
  const { view } = cursor
  const token = view.getUint8(take(1))
  if (token < 0x80) return token
  if (token < 0x90) return readObject(token & 0x0f, depthLeft)
  if (token < 0xa0) return readArray(token & 0x0f, depthLeft)
  if (token < 0xc0) return readChars(token & 0x1f)
  if (token >= 0xe0) return token - 0x100
  // biome-ignore format: a table reads best with one row a line
  switch (token) {
    case 0xc0: return null
    case 0xc2: return false
    case 0xc3: return true
    case 0xca: return view.getFloat32(take(4))
    case 0xcb: return view.getFloat64(take(8))
    case 0xcc: return view.getUint8(take(1))
    case 0xcd: return view.getUint16(take(2))
    case 0xce: return view.getUint32(take(4))
    case 0xcf: return view.getBigUint64(take(8))
    case 0xd0: return view.getInt8(take(1))
    case 0xd1: return view.getInt16(take(2))
    case 0xd2: return view.getInt32(take(4))
    case 0xd3: return view.getBigInt64(take(8))
    case 0xd9: case 0xda: case 0xdb: return readChars(readStringLength(token))
    case 0xdc: return readArray(view.getUint16(take(2)), depthLeft)
    case 0xdd: return readArray(view.getUint32(take(4)), depthLeft)
    case 0xde: return readObject(view.getUint16(take(2)), depthLeft)
    case 0xdf: return readObject(view.getUint32(take(4)), depthLeft)
    default: throw malformed(`MessagePack type 0x${token.toString(16)} is not allowed`)
  }
}

function readStringLength(token: number): number {
  if (token === 0xd9) return cursor.view.getUint8(take(1))
  if (token === 0xda) return cursor.view.getUint16(take(2))
  if (token === 0xdb) return cursor.view.getUint32(take(4))
  throw badKey()
}

function readChars(length: number): string {
  return readText(cursor.memory, take(length), cursor.at)
}

// The next two read any value. They are quick for what a field usually holds, and small enough for V8 to inline.

function readNumber(depthLeft: number): unknown {
  const { view, at, end } = cursor
  const token = at < end ? view.getUint8(at) : 0xc1
  if (token < 0x80) return view.getUint8(take(1))
  if (token === 0xcd) return view.getUint16(take(3) + 1)
  return token === 0xcb ? view.getFloat64(take(9) + 1) : readValue(depthLeft)
}

function readString(depthLeft: number): unknown {
  const { view, at, end } = cursor
  const token = at < end ? view.getUint8(at) : 0xc1
  if ((token & 0xe0) !== 0xa0) return readValue(depthLeft)
  cursor.at = at + 1
  return readChars(token & 0x1f)
}

function readArray(length: number, depthLeft: number): unknown[] {
  if (depthLeft <= 0) throw tooDeep()
  allowance.claim(length)
  const array = new Array<unknown>(length)
  for (let index = 0; index < length; index++) array[index] = readValue(depthLeft - 1)
  return array
}

function readObject(count: number, depthLeft: number): object {
  if (depthLeft <= 0) throw tooDeep()
  allowance.claim(2 * count)
  if (count === 0 || count > maxShapeKeys || depthLeft < cursor.leastDepthLeft)
    return readEntries({}, count, depthLeft - 1)
  const hash = hashShape(count)
  const read = shapes.get(hash)
  if (read !== undefined) return read(count, depthLeft - 1)
  return learn(hash, readEntries({}, count, depthLeft - 1), count)
}

/** By the number of keys and the start of the first. */
function hashShape(count: number): number {
  const { view, at, end } = cursor
  if (at + 4 > end) return count
  const word = view.getInt32(at, true)
  const length = word & 0x1f
  return (length < 3 ? word & ((0x100 << (8 * length)) - 1) : word) ^ (count << 26)
}

function learn(hash: number, record: object, count: number): object {
  if (!shapes.pay(hash, count)) return record
  shapes.set(hash, generateObjectReader(record, { cursor, readValue, readNumber, readString, resume: resumer(hash) }))
  return record
}

/** Made apart from `learn`, so that generated code does not keep its sample alive. */
function resumer(hash: number): ReaderParts['resume'] {
  return (keys, values, done, count, depthLeft) =>
    learn(hash, readEntries(recordOf(keys, values, done), count - done, depthLeft), count)
}

function readEntries(record: Record<string, unknown>, count: number, depthLeft: number): object {
  const { memory, view } = cursor
  let builder: RecordBuilder | undefined
  for (let index = 0; index < count; index++) {
    const token = view.getUint8(take(1))
    const start = take((token & 0xe0) === 0xa0 ? token & 0x1f : readStringLength(token))
    const ordinaryKey = readOrdinaryKey(memory, start, cursor.at)
    if (ordinaryKey !== undefined) record[ordinaryKey] = readValue(depthLeft)
    else {
      const key = readKey(memory, start, cursor.at)
      if (key === '__proto__') throw badKey()
      builder ??= new RecordBuilder(record)
      builder.set(key, readValue(depthLeft))
    }
  }
  return record
}
