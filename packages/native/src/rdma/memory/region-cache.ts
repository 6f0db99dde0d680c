import type { Slab } from '@rdma-rpc/core'
import type { DomainHandle, NativeRegion } from '../../verbs/base/bindings.js'
import type { OpenDevice } from '../../verbs/base/open-device.js'
import { evict, type IdleRegion, keepIdle, takeIdle } from './idle-regions.js'
import { deregister, type Range, type Registered, register } from './registration.js'

/** A region that is kept covers whole cells, so that small transfers near each other share it. */
const cellBytes = 64 * 1024

interface Entry extends IdleRegion {
  readonly region: Promise<NativeRegion>
  users: number
}

/**
 * Registers ranges of pools in one domain, each once however many use it. Its regions must have no remote rights: they
 * outlast the use that they were made for, and cover more.
 */
export class RegionCache {
  private readonly bySlab = new Map<Slab, Map<string, Entry>>()
  private isClosed = false

  /** `count` is told of every change in what it has pinned. */
  constructor(
    private readonly device: OpenDevice,
    private readonly domain: DomainHandle,
    private readonly access: number,
    private readonly isOptional: boolean,
    private readonly count: (bytes: number) => void,
  ) {}

  /** A region that holds the range, and that stays registered for a few seconds after its release. */
  acquireCovering({ slab, offset, byteLength }: Range): Promise<Registered> {
    const start = offset - (offset % cellBytes)
    const end = Math.min(Math.ceil((offset + byteLength) / cellBytes) * cellBytes, slab.byteLength)
    const fits = end - start <= this.device.attributes.maxRegionBytes
    return this.acquire(
      fits ? { slab, offset: start, byteLength: end - start } : { slab, offset, byteLength },
      offset,
      true,
    )
  }

  /** A region of just the range, which goes with its last user. */
  acquireExact(range: Range): Promise<Registered> {
    return this.acquire(range, range.offset, false)
  }

  /** Regions that are in use go when they are released. */
  close(): void {
    this.isClosed = true
    for (const entries of this.bySlab.values()) for (const entry of entries.values()) evict(entry)
  }

  private async acquire(range: Range, wantedOffset: number, isKept: boolean): Promise<Registered> {
    const name = `${range.offset}+${range.byteLength}`
    const entry = this.bySlab.get(range.slab)?.get(name) ?? this.add(range, name)
    takeIdle(entry)
    entry.users++
    const leave = async (keep: boolean): Promise<void> => {
      if (--entry.users > 0) return
      if (keep && !this.isClosed) keepIdle(entry)
      else await entry.deregister()
    }
    try {
      const region = await entry.region
      let released: Promise<void> | undefined
      return { region, offset: wantedOffset - range.offset, release: () => (released ??= leave(isKept)) }
    } catch (thrown) {
      await leave(false)
      throw thrown
    }
  }

  private add(range: Range, name: string): Entry {
    const { slab, byteLength } = range
    const entries = this.bySlab.get(slab) ?? new Map<string, Entry>()
    let registered: NativeRegion | undefined
    const entry: Entry = {
      byteLength,
      users: 0,
      region: register(this.device, this.domain, range, this.access, this.isOptional).then(
        (region) => (registered = region),
      ),
      deregister: async () => {
        stopWatching()
        entries.delete(name)
        if (entries.size === 0) this.bySlab.delete(slab)
        this.count(-byteLength)
        if (registered !== undefined) await deregister(registered, byteLength)
      },
    }
    const stopWatching = slab.onClose(() => evict(entry))
    this.bySlab.set(slab, entries.set(name, entry))
    this.count(byteLength)
    return entry
  }
}
