import { type Frame, protocolError } from '@rdma-rpc/core'
import type { Write } from '../encoding/index.js'
import { readU64, writeU64 } from '../wire/u64.js'
import { accesses, type Granted } from './region.js'

/** The most grants that one end may have open on a connection, those being revoked included. */
export const maxGrants = 65_536

const grantBytes = 24

/** Little-endian: u64 address, u64 length, u32 rkey, u8 access, three zeros. The grant's id is the frame's call id. */
export const writeGrant: Write = (writer, grant) => {
  const { addr, byteLength, rkey, access } = grant as Granted
  const at = writer.advance(grantBytes)
  const { view } = writer
  view.setBigUint64(at, addr, true)
  writeU64(view, at + 8, byteLength)
  view.setUint32(at + 16, rkey, true)
  view.setUint32(at + 20, accesses.indexOf(access), true)
}

export function decodeGrant({ memory: { view }, start, length, callId }: Frame): Granted {
  if (length < grantBytes) throw protocolError('a grant is too short')
  const addr = view.getBigUint64(start, true)
  const byteLength = readU64(view, start + 8)
  const rkey = view.getUint32(start + 16, true)
  const access = accesses[view.getUint8(start + 20)]
  // No safe integer can carry an address from the lower half past the end.
  const isHigh = view.getInt32(start + 4, true) < 0
  if (access === undefined || !Number.isSafeInteger(byteLength) || (isHigh && addr + BigInt(byteLength) >= 2n ** 64n)) {
    throw protocolError('a grant is malformed')
  }
  return { id: callId, isOurs: false, access, addr, rkey, byteLength, isRevoked: false, users: 0 }
}
