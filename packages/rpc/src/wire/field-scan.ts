// Finds the members of a MessagePack map without building them. Each length is read once and then checked, so a peer
// that changes shared memory meanwhile does no harm.
import type { ByteView } from '@rdma-rpc/core'

export function hasSideTable({ bytes }: ByteView, start: number, end: number): boolean {
  return start < end && bytes[start] === 0xc1
}

export function isMap({ bytes }: ByteView, start: number, end: number): boolean {
  const token = start < end ? (bytes[start] as number) : 0
  return (token & 0xf0) === 0x80 || token === 0xde || token === 0xdf
}

export function isText({ bytes }: ByteView, at: number): boolean {
  const token = bytes[at] as number
  return (token & 0xe0) === 0xa0 || (token >= 0xd9 && token <= 0xdb)
}

/** Whether the string from `start` to `end`, header included, is this ASCII text. */
export function isTextEqual({ bytes }: ByteView, start: number, end: number, text: string): boolean {
  const token = bytes[start] as number
  const at = start + (token < 0xc0 ? 1 : 1 + (1 << (token - 0xd9)))
  if (end - at !== text.length) return false
  for (let index = 0; index < text.length; index++) if (bytes[at + index] !== text.charCodeAt(index)) return false
  return true
}

/** Where each key and each value of the map starts, and then `end`. Throws unless the map ends there. */
export function membersOf(memory: ByteView, start: number, end: number, maxDepth: number): number[] {
  const offsets: number[] = []
  if (stepOver(memory.view, start, end, maxDepth, offsets) !== end) throw new Error('it does not end with its map')
  for (let key = 0; key < offsets.length; key += 2) {
    if (!isText(memory, offsets[key] as number)) throw new Error('a key is no string')
  }
  offsets.push(end)
  return offsets
}

/** Returns where the value ends, which may be past `end`. A container adds where its members start to `offsets`. */
function stepOver(view: DataView, start: number, end: number, depthLeft: number, offsets?: number[]): number {
  if (start >= end) throw new Error('it ends within a value')
  const token = view.getUint8(start)
  if (token < 0x80 || token >= 0xe0) return start + 1
  if (token >= 0xa0 && token < 0xc0) return start + 1 + (token & 0x1f)
  let at = start + 1
  let members = token < 0x90 ? 2 * (token & 0x0f) : token & 0x0f
  // biome-ignore format: a table reads best with one row a line
  if (token >= 0xc0) switch (token) {
    case 0xc0: case 0xc2: case 0xc3: return at
    case 0xcc: case 0xd0: return at + 1
    case 0xcd: case 0xd1: return at + 2
    case 0xca: case 0xce: case 0xd2: return at + 4
    case 0xcb: case 0xcf: case 0xd3: return at + 8
    case 0xd9: return at + 1 + view.getUint8(at)
    case 0xda: return at + 2 + view.getUint16(at)
    case 0xdb: return at + 4 + view.getUint32(at)
    case 0xdc: members = view.getUint16(at); at += 2; break
    case 0xdd: members = view.getUint32(at); at += 4; break
    case 0xde: members = 2 * view.getUint16(at); at += 2; break
    case 0xdf: members = 2 * view.getUint32(at); at += 4; break
    default: throw new Error(`MessagePack type 0x${token.toString(16)} is not allowed`)
  }
  if (depthLeft <= 0) throw new Error('it nests too deeply')
  for (; members > 0; members--) {
    offsets?.push(at)
    at = stepOver(view, at, end, depthLeft - 1)
  }
  return at
}
