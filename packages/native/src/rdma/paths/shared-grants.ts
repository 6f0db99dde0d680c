import type { Access, Extent, LinkGrant } from '@rdma-rpc/core'
import type { DeviceMemory } from '../memory/device-memory.js'
import { minSliceBytes } from './striper.js'

interface SharedGrant {
  readonly extent: Extent
  readonly access: Access
  /** Its copies on further paths. Undefined for a copy that could not be made. */
  readonly copies: Map<DeviceMemory, Promise<LinkGrant | undefined>>
}

/** A connection's large grants. Each is granted again on a further path when the peer first asks for its key there. */
export class SharedGrants {
  private readonly byKey = new Map<number, SharedGrant>()

  /** Returns the grant with a `withdraw` that ends its copies too. */
  add(grant: LinkGrant, extent: Extent, access: Access): LinkGrant {
    if (extent.byteLength < minSliceBytes) return grant
    const { addr, rkey } = grant
    const shared: SharedGrant = { extent, access, copies: new Map() }
    this.byKey.set(rkey, shared)
    const withdraw = async (peerStopped: boolean): Promise<void> => {
      if (this.byKey.get(rkey) === shared) this.byKey.delete(rkey)
      const copies = Array.from(shared.copies.values(), async (copy) => (await copy)?.withdraw(peerStopped))
      await Promise.all([grant.withdraw(peerStopped), ...copies])
    }
    return { addr, rkey, withdraw }
  }

  /** The key on that path for the grant that has `rkey` on the first. Rejects if the path cannot pin the grant's pool. */
  async keyOn(path: DeviceMemory, rkey: number): Promise<number | undefined> {
    const shared = this.byKey.get(rkey)
    if (shared === undefined) return undefined
    // Pinning a large pool takes seconds, which a revocation must not wait for.
    await path.holdPool(shared.extent.slab)
    if (this.byKey.get(rkey) !== shared) return undefined
    const copy = shared.copies.get(path) ?? path.grant(shared.extent, shared.access).catch(() => undefined)
    shared.copies.set(path, copy)
    return (await copy)?.rkey
  }

  /** For a path that has ended, and its keys with it. */
  forget(path: DeviceMemory): void {
    for (const { copies } of this.byKey.values()) copies.delete(path)
  }
}
