import { type Frame, protocolError } from '@rdma-rpc/core'
import type { Write } from '../encoding/index.js'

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
export const writeOffer: Write = (writer, entries) => {
  for (const { grantId, shortcut, originId } of entries as readonly OfferEntry[]) {
    const at = writer.advance(entryBytes)
    writer.view.setInt32(at, grantId, true)
    writer.view.setUint32(at + 4, shortcut, true)
    writer.view.setInt32(at + 8, originId, true)
  }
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
