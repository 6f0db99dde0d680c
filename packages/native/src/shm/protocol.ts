// The numbers and packets of docs/protocol/shm.md.
import { protocolError } from '@rdma-rpc/core'

export const ringBytes = 256 * 1024
export const maxBatchBytes = ringBytes / 4 - 8
const stateBytes = 4096
export const sharedBytes = stateBytes + 2 * ringBytes
/** How many pools one end may have mapped in the other at once. */
export const maxPools = 1024

export const socketName = (name: string): string => `rdma-rpc/${name}`
export const outgoingRingOffset = (isListener: boolean): number => stateBytes + (isListener ? 0 : ringBytes)

export type Packet =
  | { readonly kind: 'welcome'; readonly version: number }
  | { readonly kind: 'refusal'; readonly reason: string }
  | { readonly kind: 'pool' | 'movedPool'; readonly id: number; readonly byteLength: number }
  | { readonly kind: 'poolClosed'; readonly id: number }
  | { readonly kind: 'kept' | 'returned'; readonly id: number; readonly offset: number }
  | { readonly kind: 'leaving' }

/** A kind's number is its index. Doorbells are sent and received in the addon. */
const kinds = [
  'doorbell',
  'welcome',
  'refusal',
  'pool',
  'poolClosed',
  'movedPool',
  'kept',
  'leaving',
  'returned',
] as const
const headerBytes = 16
const maxPacketBytes = 1024

export function encodePacket(packet: Packet): Buffer {
  const bytes = Buffer.alloc(packet.kind === 'refusal' ? maxPacketBytes : headerBytes)
  bytes[0] = kinds.indexOf(packet.kind)
  if (packet.kind === 'refusal') return bytes.subarray(0, headerBytes + bytes.write(packet.reason, headerBytes))
  if (packet.kind === 'leaving') return bytes
  bytes.writeUInt32LE(packet.kind === 'welcome' ? packet.version : packet.id, 4)
  if ('byteLength' in packet) bytes.writeBigUInt64LE(BigInt(packet.byteLength), 8)
  if ('offset' in packet) bytes.writeBigUInt64LE(BigInt(packet.offset), 8)
  return bytes
}

/** Undefined for a kind that a later version added. */
export function decodePacket(bytes: Buffer): Packet | undefined {
  if (bytes.length < headerBytes) throw protocolError(`it sent a packet of ${bytes.length} bytes`)
  const kind = kinds[bytes.readUInt8(0)]
  const number = bytes.readUInt32LE(4)
  switch (kind) {
    case 'welcome':
      return { kind, version: number }
    case 'refusal':
      return { kind, reason: bytes.toString('utf8', headerBytes) }
    case 'pool':
    case 'movedPool':
      return { kind, id: number, byteLength: Number(bytes.readBigUInt64LE(8)) }
    case 'poolClosed':
      return { kind, id: number }
    case 'kept':
    case 'returned':
      return { kind, id: number, offset: Number(bytes.readBigUInt64LE(8)) }
    case 'leaving':
      return { kind }
    default:
      return undefined
  }
}
