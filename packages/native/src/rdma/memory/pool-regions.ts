import type { Slab } from '@rdma-rpc/core'
import { AccessFlag, verbs } from '../../verbs/base/bindings.js'
import { explain } from '../../verbs/base/failures.js'
import { OpenDevice } from '../../verbs/base/open-device.js'
import { rdmaProblem } from '../diagnosis.js'
import { fitsOneRegion, RegionCache } from './region-cache.js'

/** Local access and binding only: the region's own rkey opens nothing. */
const poolAccess = AccessFlag.localWrite | AccessFlag.bindWindows

const byDevice = new WeakMap<OpenDevice, Map<number, RegionCache>>()
let pinnedBytes = 0

/** Of this thread's pools, counted once for each device, as the kernel counts them. */
export function pinnedPoolBytes(): number {
  return pinnedBytes
}

/** The regions of pools in the device's shared domain. `orderingFlag` is 0, or that of relaxed ordering. */
export function poolRegionsOf(device: OpenDevice, orderingFlag: number): RegionCache {
  const byOrdering = byDevice.get(device) ?? new Map<number, RegionCache>()
  const known = byOrdering.get(orderingFlag)
  if (known !== undefined) return known
  const regions = new RegionCache(device, device.sharedDomain, poolAccess | orderingFlag, (bytes) => {
    pinnedBytes += bytes
  })
  device.onFailure([], () => regions.close())
  byDevice.set(device, byOrdering.set(orderingFlag, regions))
  return regions
}

/** Registers the pool with each device that is up, and whose connections share a domain. Without one it does nothing. */
export async function registerWithDevices(slab: Slab): Promise<void> {
  if (rdmaProblem() !== undefined) return
  await OpenDevice.openAll()
  for (const { name, transport } of verbs().listDevices()) {
    if (transport === 'other') continue
    try {
      const device = OpenDevice.open(name)
      if (!device.canShareDomain || !fitsOneRegion(slab, device) || !hasActivePort(device)) continue
      const pool = await poolRegionsOf(device, 0).acquirePool({ slab, offset: 0, byteLength: slab.byteLength }, false)
      await pool.release()
    } catch (thrown) {
      throw explain(thrown, `Cannot register a pool on ${name}`)
    }
  }
}

function hasActivePort({ context, attributes }: OpenDevice): boolean {
  const ports = Array.from({ length: attributes.portCount }, (_, index) => verbs().queryPort(context, index + 1))
  return ports.some(({ state }) => state === 'active')
}
