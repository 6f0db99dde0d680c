import { type Frame, protocolError } from '@rdma-rpc/core'
import type { Encoded } from '../wire/encoded.js'
import { writeU64 } from '../wire/u64.js'
import { accesses, type Granted } from './region.js'

/** The most grants that one end may have open on a connection, those being revoked included. */
export const maxGrants = 65_536

const bodyBytes = 24
const addressLimit = 2n ** 64n

/** Little-endian: u64 address, u64 length, u32 rkey, u8 access, three zeros. The grant's id is the frame's call id. */
export function encodeGrant({ addr, byteLength, rkey, access }: Granted): Encoded {
  const bytes = Buffer.allocUnsafe(bodyBytes)
  bytes.writeBigUInt64LE(addr, 0)
  writeU64(bytes, 8, byteLength)
  bytes.writeUInt32LE(rkey, 16)
  bytes.writeUInt32LE(accesses.indexOf(access), 20)
  return { parts: [bytes], byteLength: bodyBytes, home: undefined }
}

export function decodeGrant(frame: Frame): Granted {
  if (frame.length < bodyBytes) throw protocolError('a grant is too short')
  const { view } = frame.memory
  const addr = view.getBigUint64(frame.start, true)
  const length = view.getBigUint64(frame.start + 8, true)
  const rkey = view.getUint32(frame.start + 16, true)
  const access = accesses[view.getUint8(frame.start + 20)]
  const byteLength = Number(length)
  if (access === undefined || !Number.isSafeInteger(byteLength) || addr + length >= addressLimit) {
    throw protocolError('a grant is malformed')
  }
  return { id: frame.callId, isOurs: false, access, addr, rkey, byteLength, isRevoked: false, users: 0 }
}
