import type { Rights } from './access.js'
import type { NativeRegion, RegionHandle, VerbsHandle, WindowHandle } from './base/bindings.js'
import { type Lifetime, VerbsObject } from './lifetime.js'
import type { PinnedSpan } from './pinned-span.js'
import type { MemoryRegion, ProtectionDomain } from './types/objects.js'

type Description = Omit<MemoryRegion, 'close' | typeof Symbol.dispose | 'registration'>

abstract class Region<Handle extends VerbsHandle> extends VerbsObject<Handle> {
  readonly protectionDomain: ProtectionDomain
  readonly addr: bigint
  readonly length: number
  readonly handle: number
  readonly lkey: number
  readonly rkey: number
  readonly access: Rights

  constructor(lifetime: Lifetime<Handle>, description: Description) {
    super(lifetime)
    this.protectionDomain = description.protectionDomain
    this.addr = description.addr
    this.length = description.length
    this.handle = description.handle
    this.lkey = description.lkey
    this.rkey = description.rkey
    this.access = description.access
  }

  get [Symbol.toStringTag](): string {
    return 'MemoryRegion'
  }
}

export let pinnedSpanOf: (region: StandardRegion) => PinnedSpan

export class StandardRegion extends Region<RegionHandle> implements MemoryRegion {
  readonly registration = 'standard'
  readonly #pinned: PinnedSpan

  constructor(
    lifetime: Lifetime<RegionHandle>,
    protectionDomain: ProtectionDomain,
    { addr, kernelHandle, lkey, rkey }: NativeRegion,
    pinned: PinnedSpan,
    access: Rights,
  ) {
    super(lifetime, { protectionDomain, addr, length: pinned.byteLength, handle: kernelHandle, lkey, rkey, access })
    this.#pinned = pinned
  }

  static {
    pinnedSpanOf = (region) => region.#pinned
  }
}

/** Only ever written: it keeps a window's region and queue pair from the collector. */
const parentsOfWindows = new WeakMap<WindowRegion, readonly object[]>()

export class WindowRegion extends Region<WindowHandle> implements MemoryRegion {
  readonly registration = 'window'

  constructor(lifetime: Lifetime<WindowHandle>, description: Description, parents: readonly object[]) {
    super(lifetime, description)
    parentsOfWindows.set(this, parents)
  }
}
