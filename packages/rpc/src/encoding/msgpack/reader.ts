import { type ByteView, noMemory, RpcError } from '@rdma-rpc/core'
import { allowance } from '../allowance.js'
import { cutShort, malformed } from '../faults.js'
import { RecordBuilder } from '../record-builder.js'
import { readText } from '../text.js'
import { readKey, readOrdinaryKey } from './key-cache.js'

const tooDeep = () =>
  new RpcError('RESOURCE_EXHAUSTED', 'It nests too deeply. Flatten it, or raise maxDepth on both ends.')
const badKey = () => malformed('a key is no string, or is __proto__')

// No user code runs while a message is read, so one cursor serves the thread.
let memory = noMemory
let at = 0
let end = 0

/**
 * Reads plain MessagePack in one pass, straight from the receive buffer. Each length is read once and then checked, so
 * bytes that a peer changes meanwhile do no harm. msgpackr cannot read for us: it bounds neither depth nor heap, and
 * it runs extensions.
 */
export function readPlain(from: ByteView, start: number, stop: number, maxDepth: number): unknown {
  memory = from
  at = start
  end = stop
  try {
    const value = readValue(maxDepth)
    if (at !== end) throw malformed('bytes follow the value')
    return value
  } finally {
    memory = noMemory
  }
}

/** Steps over `count` bytes, and returns where they start. */
function take(count: number): number {
  const start = at
  if (count > end - start) throw cutShort()
  at = start + count
  return start
}

function readValue(depthLeft: number): unknown {
  const { view } = memory
  const token = view.getUint8(take(1))
  if (token < 0x80) return token
  if (token < 0x90) return readObject(token & 0x0f, depthLeft)
  if (token < 0xa0) return readArray(token & 0x0f, depthLeft)
  if (token < 0xc0) return readString(token & 0x1f)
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
    case 0xd9: case 0xda: case 0xdb: return readString(readStringLength(token))
    case 0xdc: return readArray(view.getUint16(take(2)), depthLeft)
    case 0xdd: return readArray(view.getUint32(take(4)), depthLeft)
    case 0xde: return readObject(view.getUint16(take(2)), depthLeft)
    case 0xdf: return readObject(view.getUint32(take(4)), depthLeft)
    default: throw malformed(`MessagePack type 0x${token.toString(16)} is not allowed`)
  }
}

function readStringLength(token: number): number {
  if (token === 0xd9) return memory.view.getUint8(take(1))
  if (token === 0xda) return memory.view.getUint16(take(2))
  if (token === 0xdb) return memory.view.getUint32(take(4))
  throw badKey()
}

function readString(length: number): string {
  return readText(memory, take(length), at)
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
  const record: Record<string, unknown> = {}
  let builder: RecordBuilder | undefined
  for (let index = 0; index < count; index++) {
    const token = memory.view.getUint8(take(1))
    const start = take((token & 0xe0) === 0xa0 ? token & 0x1f : readStringLength(token))
    const ordinaryKey = readOrdinaryKey(memory, start, at)
    if (ordinaryKey !== undefined) record[ordinaryKey] = readValue(depthLeft - 1)
    else {
      const key = readKey(memory, start, at)
      if (key === '__proto__') throw badKey()
      builder ??= new RecordBuilder(record)
      builder.set(key, readValue(depthLeft - 1))
    }
  }
  return record
}
