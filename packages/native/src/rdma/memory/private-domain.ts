import type { Extent, LinkGrant } from '@rdma-rpc/core'
import { AccessFlag, type DomainHandle } from '../../verbs/base/bindings.js'
import type { OpenDevice } from '../../verbs/base/open-device.js'
import { RegionCache } from './region-cache.js'
import { deregister, type Registered, register } from './registration.js'

/**
 * The regions in a domain that one connection has to itself, for a device without windows. A region that the peer can
 * reach holds just its range, and lasts just as long as its use. The others are kept, and reused.
 */
export class PrivateDomain {
  pinnedBytes = 0
  private readonly cache: RegionCache
  /** Revoked by force, and not yet given up by the peer. */
  private readonly forcedKeys = new Set<number>()

  /** `endConnection` takes effect before it returns. */
  constructor(
    private readonly device: OpenDevice,
    private readonly domain: DomainHandle,
    private readonly orderingFlag: number,
    private readonly isOptional: boolean,
    private readonly endConnection: (why: string) => void,
  ) {
    this.cache = new RegionCache(device, domain, AccessFlag.localWrite | orderingFlag, (bytes) => {
      this.pinnedBytes += bytes
    })
  }

  /** For the local side of a transfer. */
  acquire(extent: Extent, isSinkOfRead: boolean): Promise<Registered> {
    // On iWARP the answer to a READ arrives as a remote write, so the peer learns a key that must not outlast it.
    if (isSinkOfRead && this.device.isIwarp) return this.expose(extent, AccessFlag.remoteWrite)
    return this.cache.acquireCovering(extent, this.isOptional)
  }

  /** Registers just the extent, with those remote rights. */
  async expose(extent: Extent, rights: number): Promise<Registered> {
    const { byteLength } = extent
    const access = rights | this.orderingFlag | (rights === AccessFlag.remoteRead ? 0 : AccessFlag.localWrite)
    const region = await register(this.device, this.domain, extent, access, this.isOptional)
    // mlx5 hands a deregistered region's whole key out again, and no verb asks for another.
    if (this.forcedKeys.has(region.rkey)) {
      this.endConnection('the device reused the key of a grant that was revoked by force, which the peer may still try')
    }
    this.pinnedBytes += byteLength
    let released: Promise<void> | undefined
    const release = (): Promise<void> => {
      if (released === undefined) this.pinnedBytes -= byteLength
      released ??= deregister(region, byteLength)
      return released
    }
    return { region, offset: 0, release }
  }

  /** The grant of a region from `expose`. */
  grantOf({ region: { addr, rkey }, release }: Registered): LinkGrant {
    let state: 'granted' | 'forced' | 'withdrawn' = 'granted'
    const withdraw = async (peerStopped: boolean): Promise<void> => {
      if (state === 'forced' && peerStopped) this.forcedKeys.delete(rkey)
      if (state === 'granted' && !peerStopped) this.forcedKeys.add(rkey)
      state = peerStopped || state === 'withdrawn' ? 'withdrawn' : 'forced'
      await release()
    }
    return { addr, rkey, withdraw }
  }

  close(): void {
    this.cache.close()
  }
}
