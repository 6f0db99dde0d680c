import type { LinkGrant } from '../link.js'
import type { Access, Extent } from '../memory/extent.js'
import { Refusal } from './records.js'

/** Counted for the whole thread, so that a key presented on the wrong connection names nothing there. */
let lastKey = 0

/** What one peer may reach. */
export class GrantTable {
  private readonly grants = new Map<number, { readonly extent: Extent; readonly access: Access }>()

  add(extent: Extent, access: Access): LinkGrant {
    do lastKey = (lastKey + 1) >>> 0
    while (lastKey === 0 || this.grants.has(lastKey))
    const rkey = lastKey
    const entry = { extent, access }
    this.grants.set(rkey, entry)
    return {
      addr: BigInt(extent.offset),
      rkey,
      // Immediate, since every access is checked and carried out in one step of the event loop.
      withdraw: async () => {
        if (this.grants.get(rkey) === entry) this.grants.delete(rkey)
      },
    }
  }

  /** Returns a view to use at once, or the reason for a refusal. */
  open(rkey: number, addr: bigint, byteLength: number, need: Access): Uint8Array | number {
    const grant = this.grants.get(rkey)
    if (grant === undefined) return Refusal.unknownKey
    const { extent, access } = grant
    if (access !== 'rw' && access !== need) return Refusal.noRight
    // An address that Number rounds is far beyond any slab.
    const offset = Number(addr) - extent.offset
    if (offset < 0 || offset + byteLength > extent.byteLength) return Refusal.outOfBounds
    try {
      return extent.slice(offset, byteLength).bytes()
    } catch {
      return Refusal.memoryGone
    }
  }

  clear(): void {
    this.grants.clear()
  }
}
