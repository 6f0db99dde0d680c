import { type Frame, protocolError } from '@rdma-rpc/core'
import { Encoded } from '../messages/encoded.js'

/** What the receiver may do in place of copying a span. */
export const Shortcut = { none: 0, keep: 1, takeBack: 2 } as const

/** One span of a `spans` frame. */
export interface OfferEntry {
  readonly grantId: number
  readonly shortcut: number
  /** For `takeBack`: the receiver's own grant, by which it once gave this block. */
  readonly originId: number
}

const entryBytes = 12

/** Little-endian: three u32 for each span. */
export function encodeOffer(entries: readonly OfferEntry[]): Encoded {
  const body = new Encoded()
  let at = body.reserve(entries.length * entryBytes)
  const { view } = body.memory
  for (const { grantId, shortcut, originId } of entries) {
    view.setInt32(at, grantId, true)
    view.setUint32(at + 4, shortcut, true)
    view.setInt32(at + 8, originId, true)
    at += entryBytes
  }
  body.commit(at)
  return body
}

export function* decodeOffer({ memory: { view }, start, end, length }: Frame): Generator<OfferEntry> {
  if (length === 0 || length % entryBytes !== 0) throw protocolError('an offer of spans is malformed')
  for (let at = start; at < end; at += entryBytes) {
    yield {
      grantId: view.getInt32(at, true),
      shortcut: view.getUint32(at + 4, true),
      originId: view.getInt32(at + 8, true),
    }
  }
}
