// The numbers of docs/protocol/encodings.md.
import type { ArrayKind } from '../binary.js'

/** MessagePack's extension types. A binary value that lies in the head has its `Kind` as its type. */
export const Extension = {
  timestamp: -1,
  constant: 0,
  bigint: 1,
  latin1: 2,
  utf16: 3,
  numbers: 4,
  region: 5,
  attached: 6,
  tensor: 7,
  attachedTensor: 8,
} as const

/** The last three are tags: as an array's first member, each says what the array becomes. */
export const Constant = { undefined: 0, invalidDate: 1, map: 2, set: 3, bareObject: 4 } as const

export const Kind = {
  arrayBuffer: 11,
  dataView: 12,
  buffer: 13,
  block: 14,
  uint8: 16,
  uint16: 19,
  int32: 22,
  float64: 24,
  float16: 27,
} as const

/** In the order of their kinds, from `Kind.uint8`. */
const typedArrayNames = [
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

/** By kind, from `Kind.uint8`. Float16Array is missing before Node 24. */
export const typedArrays = typedArrayNames.map((name): ArrayKind<ArrayBufferView> | undefined =>
  Reflect.get(globalThis, name),
)

export function kindOfViewNamed(name: string): number | undefined {
  if (name === 'DataView') return Kind.dataView
  const index = typedArrayNames.indexOf(name)
  return index < 0 ? undefined : Kind.uint8 + index
}
