import { type Frame, frameHeaderBytes, protocolError, type RemoteKey, writeFrameHeader } from '@rdma-rpc/core'
import type { BulkLink } from './bounce-medium.js'

/** A `lend` frame holds the buffer's u64 address and u32 rkey. Its call id is the buffer's length. */
const lendBodyBytes = 12

/** The receiver frees space by quarters, and no segment is longer than a quarter. So a stalled sender always gets room. */
export const partsOfBuffer = 4

/** Sends a frame at once, with `count` as its call id. Returns false if the link has no room. */
export function sendNotice(link: BulkLink, type: number, count = 0, key?: RemoteKey): boolean {
  const length = key === undefined ? 0 : lendBodyBytes
  const at = link.reserve(frameHeaderBytes + length)
  if (at < 0) return false
  const { view } = link.sendMemory
  writeFrameHeader(view, at, length, type, 0, 0, count)
  if (key !== undefined) {
    view.setBigUint64(at + frameHeaderBytes, key.addr, true)
    view.setUint32(at + frameHeaderBytes + 8, key.rkey, true)
  }
  link.commit(at + frameHeaderBytes + length)
  link.flush()
  return true
}

export function readKey({ memory: { view }, start, length }: Frame): RemoteKey {
  if (length < lendBodyBytes) throw protocolError('it lent a bounce buffer without a key')
  return { addr: view.getBigUint64(start, true), rkey: view.getUint32(start + 8, true) }
}
