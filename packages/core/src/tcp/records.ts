// The records of docs/protocol/tcp.md. A header is one little-endian u32: the type, then 24 bits of body length.
import { protocolError } from '../errors.js'
import { segmentSlots } from '../segments.js'

export const RecordType = {
  batch: 1,
  read: 2,
  write: 3,
  fetchAdd: 4,
  compareSwap: 5,
  result: 6,
  refusal: 7,
  /** One type for each slot, from here on. */
  segment: 8,
} as const

export const headerBytes = 4
export const maxBatchBytes = 64 * 1024
export const maxChunkBytes = 256 * 1024
/** Every request starts with a u32 key and a u64 address. */
export const targetBytes = 12
export const maxRecordBytes = headerBytes + targetBytes + maxChunkBytes
/** How many requests an end may have sent without having received their replies. */
export const maxOpenRequests = 64

const bodyLimits: Readonly<Record<number, readonly [min: number, max: number]>> = {
  [RecordType.batch]: [1, maxBatchBytes],
  [RecordType.read]: [targetBytes + 4, targetBytes + 4],
  [RecordType.write]: [targetBytes + 1, targetBytes + maxChunkBytes],
  [RecordType.fetchAdd]: [targetBytes + 8, targetBytes + 8],
  [RecordType.compareSwap]: [targetBytes + 16, targetBytes + 16],
  [RecordType.result]: [0, maxChunkBytes],
  [RecordType.refusal]: [1, 1],
  [RecordType.segment]: [1, 2 ** 20],
}

export const Refusal = { unknownKey: 1, outOfBounds: 2, noRight: 3, misaligned: 4, memoryGone: 5 } as const

export const headerOf = (type: number, bodyBytes: number): number => type | (bodyBytes << 8)
export const typeOf = (header: number): number => header & 0xff
export const bodyBytesOf = (header: number): number => header >>> 8

/** Negative unless the record is a segment. */
export function slotOf(header: number): number {
  const slot = typeOf(header) - RecordType.segment
  return slot < segmentSlots ? slot : -1
}

export function checkHeader(header: number): number {
  const limits = bodyLimits[slotOf(header) < 0 ? typeOf(header) : RecordType.segment]
  if (limits === undefined) throw protocolError(`it sent a record of the unknown type ${typeOf(header)}`)
  const bodyBytes = bodyBytesOf(header)
  if (bodyBytes >= limits[0] && bodyBytes <= limits[1]) return header
  throw protocolError(`it sent a record of type ${typeOf(header)} with ${bodyBytes} bytes`)
}
