import { type Hold, holdSpan, type Span } from '@rdma-rpc/core'
import type { MappingHandle, MemfdSlab } from '../memory/memfd-slab.js'
import { type DomainHandle, type NativeRegion, type RegionHandle, verbs } from '../rdma/bindings.js'
import { Lifetime } from './lifetime.js'
import type { Verb } from './verb.js'

/** Holds a block from before its registration until after the end of it. It knows nothing of the public region. */
export class PinnedSpan {
  private readonly hold: Hold
  private lifetime: Lifetime | undefined
  isPoolClosed = false

  constructor(span: Span) {
    // The pool waits for every hold, so a region that stayed open would keep it from closing.
    this.hold = holdSpan(span, 'the span', undefined, () => {
      this.isPoolClosed = true
      this.lifetime?.close()
    })
  }

  get byteLength(): number {
    return this.hold.extent.byteLength
  }

  // With the addon, every pool is a memfd.
  private get mapping(): MappingHandle {
    return (this.hold.extent.slab as MemfdSlab).mapping
  }

  async register(domain: DomainHandle, flags: number, verb: Verb): Promise<NativeRegion> {
    const { offset, byteLength } = this.hold.extent
    try {
      return await verbs().registerInBackground(domain, this.mapping, offset, byteLength, flags)
    } catch (thrown) {
      throw verb.explain(thrown)
    }
  }

  /** The caller closes it no later than the region of the whole span. */
  registerPart(domain: DomainHandle, offset: number, length: number, flags: number): RegionHandle {
    return verbs().registerNow(domain, this.mapping, this.hold.extent.offset + offset, length, flags).handle
  }

  adopt(region: RegionHandle, domain: Lifetime): Lifetime<RegionHandle> {
    const lifetime = new Lifetime(region, [domain], () => this.hold.end())
    this.lifetime = lifetime
    return lifetime
  }

  close(): void {
    this.lifetime?.close()
    this.hold.end()
  }
}
