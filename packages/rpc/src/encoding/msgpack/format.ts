/// <reference lib="es2024.string" />
import type { ArrayKind } from '../binary.js'

/** MessagePack never uses this byte, so it can open a message that has a side table. */
export const sideTableMark = 0xc1
/** The mark, three zero bytes, and the length of the MessagePack that follows. */
export const sideHeaderBytes = 8
export const sideAlignment = 8

/** What the side table turns a stand-in of the body into. */
export const Kind = {
  asItIs: 0,
  undefined: 1,
  negativeZero: 2,
  bigint: 3,
  utf16: 4,
  date: 5,
  map: 6,
  set: 7,
  object: 8,
  bareObject: 9,
  region: 10,
  arrayBuffer: 11,
  dataView: 12,
  buffer: 13,
  span: 14,
  firstTypedArray: 16,
  table: 32,
} as const

/** In the order of their kinds, from `Kind.firstTypedArray`. */
export const typedArrayNames = [
  'Uint8Array',
  'Uint8ClampedArray',
  'Int8Array',
  'Uint16Array',
  'Int16Array',
  'Uint32Array',
  'Int32Array',
  'Float32Array',
  'Float64Array',
  'BigUint64Array',
  'BigInt64Array',
  'Float16Array',
]

/** Float16Array is missing before Node 24. */
export const typedArrays = typedArrayNames.map((name): ArrayKind<object> | undefined => Reflect.get(globalThis, name))

/** The kinds of this realm's views, by prototype. */
export const viewKinds = new Map<unknown, number>([[Buffer.prototype, Kind.buffer]])
for (const [index, array] of typedArrays.entries()) {
  if (array) viewKinds.set(array.prototype, Kind.firstTypedArray + index)
}

/** A kind, or for a container its kind followed by pairs of a key and that child's patch. */
export type Patch = number | PatchList
export type PatchList = (string | Patch)[]

/** UTF-8 cannot hold a lone surrogate, and some decoders, msgpackr's among them, drop a leading byte order mark. */
export function isPlainText(text: string): boolean {
  return text.length === 0 || (text.charCodeAt(0) !== 0xfeff && text.isWellFormed())
}

/** msgpackr renames the one, and chooses how to write an object by the other. */
export function isReservedKey(key: string): boolean {
  return key === '__proto__' || key === 'constructor'
}

export function fitsIn64Bits(integer: bigint): boolean {
  return integer >= -(2n ** 63n) && integer < 2n ** 64n
}
