import type { Slab } from '@rdma-rpc/core'
import type { DomainHandle, NativeRegion } from '../../verbs/base/bindings.js'
import type { OpenDevice } from '../../verbs/base/open-device.js'
import { type IdleRegion, keepIdle, takeIdle } from './idle-regions.js'
import { deregister, type Range, type Registered, register } from './registration.js'

/** A region that is kept covers whole cells, so that small transfers near each other share it. */
const cellBytes = 64 * 1024

/** How long a region outlasts its last user: not at all, for a few seconds, or until its pool goes. */
type Retention = 'none' | 'idle' | 'pool'

/** It must not refer to its slab: the device holds the entry, and a pool that is dropped could never be collected. */
interface Entry extends IdleRegion {
  readonly region: Promise<NativeRegion>
  users: number
  retention: Retention
}

/** A pool that is dropped without being closed must not stay pinned. */
const collectedPools = new FinalizationRegistry<Entry>(stopRetaining)

/** A pool that is larger than one region may be is registered range by range, as it is used. */
export function fitsOneRegion(slab: Slab, device: OpenDevice): boolean {
  return slab.byteLength <= device.attributes.maxRegionBytes
}

/**
 * Registers ranges of pools in one domain, each once however many use it. Its regions must have no remote rights: they
 * outlast the use that they were made for, and cover more.
 */
export class RegionCache {
  private readonly bySlab = new WeakMap<Slab, Map<string, Entry>>()
  private readonly entries = new Set<Entry>()

  /** `count` is told of every change in what it has pinned. */
  constructor(
    private readonly device: OpenDevice,
    private readonly domain: DomainHandle,
    private readonly access: number,
    private readonly count: (bytes: number) => void,
  ) {}

  /** A region that holds the range, and that stays registered for a few seconds after its release. */
  acquireCovering(range: Range, isOptional: boolean): Promise<Registered> {
    const { slab, offset, byteLength } = range
    const start = offset - (offset % cellBytes)
    const end = Math.min(Math.ceil((offset + byteLength) / cellBytes) * cellBytes, slab.byteLength)
    const fits = end - start <= this.device.attributes.maxRegionBytes
    return this.acquire(fits ? { slab, offset: start, byteLength: end - start } : range, offset, 'idle', isOptional)
  }

  /** The region of the range's whole pool. It stays registered until the pool goes, unless only optional users need it. */
  acquirePool(range: Range, isOptional: boolean): Promise<Registered> {
    const { slab, offset } = range
    if (!fitsOneRegion(slab, this.device)) return this.acquire(range, offset, 'none', isOptional)
    const whole = { slab, offset: 0, byteLength: slab.byteLength }
    return this.acquire(whole, offset, isOptional ? 'none' : 'pool', isOptional)
  }

  /** A region of just the range. Unless that is a whole pool, it goes with its last user. */
  acquireExact(range: Range, isOptional: boolean): Promise<Registered> {
    const isWholePool = range.byteLength === range.slab.byteLength
    return isWholePool ? this.acquirePool(range, isOptional) : this.acquire(range, range.offset, 'none', isOptional)
  }

  /** Regions that are in use go when they are released. */
  close(): void {
    for (const entry of this.entries) void stopRetaining(entry)
  }

  private async acquire(range: Range, offset: number, retention: Retention, isOptional: boolean): Promise<Registered> {
    const known = this.bySlab.get(range.slab)
    const place = `${range.offset}+${range.byteLength}`
    // An optional registration fails at the limit, so a user that needs its memory never waits for one.
    const name = isOptional && !known?.has(place) ? `${place} optional` : place
    const entry = known?.get(name) ?? this.add(range, name, retention, isOptional)
    takeIdle(entry)
    entry.users++
    try {
      const region = await entry.region
      let released: Promise<void> | undefined
      return { region, offset: offset - range.offset, release: () => (released ??= leave(entry)) }
    } catch (thrown) {
      // The next use tries again: the limit may have been raised, or other memory unpinned.
      entry.retention = 'none'
      await leave(entry)
      throw thrown
    }
  }

  private add(range: Range, name: string, retention: Retention, isOptional: boolean): Entry {
    const { slab, byteLength } = range
    const known = this.bySlab.get(slab) ?? new Map<string, Entry>()
    let registered: NativeRegion | undefined
    const entry: Entry = {
      byteLength,
      users: 0,
      retention,
      region: register(this.device, this.domain, range, this.access, isOptional).then(
        (region) => (registered = region),
      ),
      deregister: async () => {
        stopWatching()
        collectedPools.unregister(entry)
        known.delete(name)
        this.entries.delete(entry)
        this.count(-byteLength)
        if (registered !== undefined) await deregister(registered, byteLength)
      },
    }
    const stopWatching = slab.onClose(() => stopRetaining(entry))
    if (retention === 'pool') collectedPools.register(slab, entry, entry)
    this.bySlab.set(slab, known.set(name, entry))
    this.entries.add(entry)
    this.count(byteLength)
    return entry
  }
}

async function leave(entry: Entry): Promise<void> {
  if (--entry.users > 0) return
  if (entry.retention === 'idle') keepIdle(entry)
  else if (entry.retention === 'none') await entry.deregister()
}

async function stopRetaining(entry: Entry): Promise<void> {
  entry.retention = 'none'
  takeIdle(entry)
  if (entry.users === 0) await entry.deregister()
}
