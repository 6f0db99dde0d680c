import { type Hold, holdSpan, type Span } from '@rdma-rpc/core'
import type { MappingHandle, MemfdSlab } from '../memory/memfd-slab.js'
import { type DomainHandle, type NativeRegion, type RegionHandle, verbs } from './base/bindings.js'
import { Lifetime } from './lifetime.js'
import type { Verb } from './verb.js'

/**
 * Holds a block from before its registration until after the end of it, and of every request on it. Deregistering does
 * not stop those: mlx5 delivers a short message inside its completion, and `ibv_poll_cq` copies it to the buffer.
 * It knows nothing of the public region.
 */
export class PinnedSpan {
  private readonly hold: Hold
  private lifetime: Lifetime | undefined = undefined
  private queues = 0
  /** Keeps the addresses mapped for that copy, should the pool close first. Zero pages then take its place. */
  private view: Uint8Array | undefined = undefined
  isPoolClosed = false

  constructor(span: Span) {
    // The pool waits for every hold, so a region that stayed open would keep it from closing.
    this.hold = holdSpan(span, 'the span', undefined, () => {
      this.isPoolClosed = true
      this.lifetime?.close()
      this.endHoldIfUnused()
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

  adopt(region: RegionHandle): Lifetime<RegionHandle> {
    const lifetime = new Lifetime(region, () => this.endHoldIfUnused())
    this.lifetime = lifetime
    return lifetime
  }

  /** A queue has requests on it, until `endUse`. */
  beginUse(): void {
    this.queues++
    this.view ??= this.hold.extent.bytes()
  }

  endUse(): void {
    this.queues--
    this.endHoldIfUnused()
  }

  close(): void {
    this.lifetime?.close()
    this.hold.end()
  }

  private endHoldIfUnused(): void {
    if (this.lifetime === undefined || this.lifetime.isOpen) return
    if (this.queues === 0) this.view = undefined
    if (this.queues === 0 || this.isPoolClosed) this.hold.end()
  }
}
