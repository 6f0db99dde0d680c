import type { Slab } from '@rdma-rpc/core'
import { AccessFlag, type NativeRegion, verbs } from '../../verbs/base/bindings.js'
import { explain } from '../../verbs/base/failures.js'
import { OpenDevice } from '../../verbs/base/open-device.js'
import { rdmaProblem } from '../diagnosis.js'
import { deregister, type Range, type Registered, register } from './registration.js'

/** Local access and binding only: the region's own rkey opens nothing. */
export const poolAccess = AccessFlag.localWrite | AccessFlag.bindWindows

interface SharedRange {
  readonly region: Promise<NativeRegion>
  users: number
}

const regionsByDevice = new WeakMap<OpenDevice, WeakMap<Slab, Promise<NativeRegion>>>()
const rangesByDevice = new WeakMap<OpenDevice, WeakMap<Slab, Map<string, SharedRange>>>()
let pinnedBytes = 0

/** Of this thread's pools, counted once for each device, as the kernel counts them. */
export function pinnedPoolBytes(): number {
  return pinnedBytes
}

/** A pool that is larger than one region may be is registered range by range, as it is used. */
export function fitsOneRegion(slab: Slab, device: OpenDevice): boolean {
  return slab.byteLength <= device.attributes.maxRegionBytes
}

/** Registers the pool with each device whose connections share a domain. Without such a device it does nothing. */
export async function registerWithDevices(slab: Slab): Promise<void> {
  if (rdmaProblem() !== undefined) return
  for (const { name, transport } of verbs().listDevices()) {
    if (transport === 'other') continue
    try {
      const device = OpenDevice.open(name)
      if (device.canShareDomain && fitsOneRegion(slab, device)) await poolRegion(slab, device)
    } catch (thrown) {
      throw explain(thrown, `Cannot register a pool on ${name}`)
    }
  }
}

/** The whole pool in the device's shared domain, from its first use until the pool or the device goes. */
export function poolRegion(slab: Slab, device: OpenDevice): Promise<NativeRegion> {
  const regions = regionsByDevice.get(device) ?? new WeakMap<Slab, Promise<NativeRegion>>()
  let region = regions.get(slab)
  if (region === undefined) {
    region = registerPool(slab, device)
    regionsByDevice.set(device, regions.set(slab, region))
    // The next use tries again: the limit may have been raised, or other memory unpinned.
    region.catch(() => regions.delete(slab))
  }
  return region
}

/** Just this range, in the device's shared domain. A range that is granted to many peers is pinned once. */
export async function poolRange(range: Range, device: OpenDevice): Promise<Registered> {
  const { slab, offset, byteLength } = range
  const slabs = rangesByDevice.get(device) ?? new WeakMap<Slab, Map<string, SharedRange>>()
  const ranges = slabs.get(slab) ?? new Map<string, SharedRange>()
  rangesByDevice.set(device, slabs.set(slab, ranges))
  const name = `${offset}+${byteLength}`
  const shared = ranges.get(name) ?? { region: register(device, device.sharedDomain, range, poolAccess), users: 0 }
  ranges.set(name, shared)
  if (shared.users++ === 0) pinnedBytes += byteLength
  const leave = (): boolean => {
    if (--shared.users > 0) return false
    pinnedBytes -= byteLength
    return ranges.delete(name)
  }
  try {
    const region = await shared.region
    let released: Promise<void> | undefined
    const release = (): Promise<void> => (released ??= leave() ? deregister(region, byteLength) : Promise.resolve())
    return { region, offset: 0, release }
  } catch (thrown) {
    leave()
    throw thrown
  }
}

async function registerPool(slab: Slab, device: OpenDevice): Promise<NativeRegion> {
  const { byteLength } = slab
  let isClosed = false
  const stopWaiting = slab.onClose(() => {
    isClosed = true
  })
  const region = await register(device, device.sharedDomain, { slab, offset: 0, byteLength }, poolAccess).finally(
    stopWaiting,
  )
  if (isClosed) await deregister(region, byteLength)
  else keepRegistered(slab, device, region)
  return region
}

/** A pool that is dropped without being closed must not stay pinned, so the device holds nothing that reaches it. */
const unpinCollected = new FinalizationRegistry<() => void>((unpin) => unpin())

function keepRegistered(slab: Slab, device: OpenDevice, region: NativeRegion): void {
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
