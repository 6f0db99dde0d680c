import type { Slab } from '@rdma-rpc/core'
import { AccessFlag, type NativeRegion, verbs } from '../../verbs/base/bindings.js'
import { explain } from '../../verbs/base/failures.js'
import { OpenDevice } from '../../verbs/base/open-device.js'
import { rdmaProblem } from '../diagnosis.js'
import { RegionCache } from './region-cache.js'
import { deregister, type Range, type Registered, register } from './registration.js'

/** Local access and binding only: the region's own rkey opens nothing. */
const poolAccess = AccessFlag.localWrite | AccessFlag.bindWindows

const byDevice = new WeakMap<OpenDevice, Map<number, PoolRegions>>()
let pinnedBytes = 0

/** Of this thread's pools, counted once for each device, as the kernel counts them. */
export function pinnedPoolBytes(): number {
  return pinnedBytes
}

/** A pool that is larger than one region may be is registered range by range, as it is used. */
export function fitsOneRegion(slab: Slab, device: OpenDevice): boolean {
  return slab.byteLength <= device.attributes.maxRegionBytes
}

/** Registers the pool with each device that is up, and whose connections share a domain. Without one it does nothing. */
export async function registerWithDevices(slab: Slab): Promise<void> {
  if (rdmaProblem() !== undefined) return
  await OpenDevice.openAll()
  for (const { name, transport } of verbs().listDevices()) {
    if (transport === 'other') continue
    try {
      const device = OpenDevice.open(name)
      if (device.canShareDomain && fitsOneRegion(slab, device) && hasActivePort(device))
        await PoolRegions.of(device, 0).whole(slab)
    } catch (thrown) {
      throw explain(thrown, `Cannot register a pool on ${name}`)
    }
  }
}

function hasActivePort({ context, attributes }: OpenDevice): boolean {
  const ports = Array.from({ length: attributes.portCount }, (_, index) => verbs().queryPort(context, index + 1))
  return ports.some(({ state }) => state === 'active')
}

/** The regions of pools in a device's shared domain. */
export class PoolRegions {
  private readonly wholePools = new WeakMap<Slab, Promise<NativeRegion>>()
  private readonly ranges: RegionCache
  private readonly optionalRanges: RegionCache

  /** `orderingFlag` is 0, or that of relaxed ordering. */
  static of(device: OpenDevice, orderingFlag: number): PoolRegions {
    const byOrdering = byDevice.get(device) ?? new Map<number, PoolRegions>()
    const regions = byOrdering.get(orderingFlag) ?? new PoolRegions(device, poolAccess | orderingFlag)
    byDevice.set(device, byOrdering.set(orderingFlag, regions))
    return regions
  }

  private constructor(
    private readonly device: OpenDevice,
    private readonly access: number,
  ) {
    const count = (bytes: number): void => {
      pinnedBytes += bytes
    }
    this.ranges = new RegionCache(device, device.sharedDomain, access, false, count)
    this.optionalRanges = new RegionCache(device, device.sharedDomain, access, true, count)
  }

  /**
   * With `isExact` the region holds no more than the range. A range that is granted to many peers is pinned once. A pool
   * that only optional users need stays pinned no longer than they hold it.
   */
  async acquire(range: Range, isExact: boolean, isOptional: boolean): Promise<Registered> {
    const { slab, offset, byteLength } = range
    if (!fitsOneRegion(slab, this.device) || (isExact && byteLength < slab.byteLength)) {
      return (isOptional ? this.optionalRanges : this.ranges).acquireExact(range)
    }
    if (!isOptional || this.wholePools.has(slab))
      return { region: await this.whole(slab), offset, release: keepRegistered }
    return { ...(await this.optionalRanges.acquireExact({ slab, offset: 0, byteLength: slab.byteLength })), offset }
  }

  /** From its first use until the pool or the device goes. */
  whole(slab: Slab): Promise<NativeRegion> {
    let region = this.wholePools.get(slab)
    if (region === undefined) {
      region = registerPool(slab, this.device, this.access)
      this.wholePools.set(slab, region)
      // The next use tries again: the limit may have been raised, or other memory unpinned.
      region.catch(() => this.wholePools.delete(slab))
    }
    return region
  }
}

function keepRegistered(): void {}

async function registerPool(slab: Slab, device: OpenDevice, access: number): Promise<NativeRegion> {
  const { byteLength } = slab
  let isClosed = false
  const stopWaiting = slab.onClose(() => {
    isClosed = true
  })
  const region = await register(device, device.sharedDomain, { slab, offset: 0, byteLength }, access).finally(
    stopWaiting,
  )
  if (isClosed) await deregister(region, byteLength)
  else pinUntilClosed(slab, device, region)
  return region
}

/** A pool that is dropped without being closed must not stay pinned, so the device holds nothing that reaches it. */
const unpinCollected = new FinalizationRegistry<() => void>((unpin) => unpin())

function pinUntilClosed(slab: Slab, device: OpenDevice, region: NativeRegion): void {
  const unpin = pin(device, region, slab.byteLength)
  slab.onClose(unpin)
  unpinCollected.register(slab, unpin, unpin)
}

function pin(device: OpenDevice, region: NativeRegion, byteLength: number): () => Promise<void> {
  let isPinned = true
  const unpin = async (): Promise<void> => {
    if (!isPinned) return
    isPinned = false
    pinnedBytes -= byteLength
    stopListening()
    unpinCollected.unregister(unpin)
    await deregister(region, byteLength)
  }
  const stopListening = device.onFailure([], unpin)
  pinnedBytes += byteLength
  return unpin
}
