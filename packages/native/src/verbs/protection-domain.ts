import { formatBytes, type Hold, holdSpan, type Span } from '@rdma-rpc/core'
import type { MemfdSlab } from '../memory/memfd-slab.js'
import { type DomainHandle, type NativeRegion, type RegionHandle, verbs } from '../rdma/bindings.js'
import { checkAccess, flagsOf } from './access.js'
import type { VerbsContext } from './context.js'
import { handleOf, Lifetime, lifetimeOf, VerbsObject } from './lifetime.js'
import { StandardRegion } from './memory-region.js'
import type { MemoryAccess, MemoryRegion, ProtectionDomain } from './types/memory.js'
import { Verb } from './verb.js'

export class VerbsProtectionDomain extends VerbsObject<DomainHandle> implements ProtectionDomain {
  constructor(readonly context: VerbsContext) {
    const verb = new Verb('ibv_alloc_pd', `Cannot create a protection domain on ${context.device.name}`)
    const parent = handleOf(context, verb)
    const handle = verb.call(() => verbs().createProtectionDomain(parent))
    super(new Lifetime(handle, [lifetimeOf(context)]))
  }

  get [Symbol.toStringTag](): string {
    return 'ProtectionDomain'
  }

  async register(span: Span, access: MemoryAccess = {}): Promise<MemoryRegion> {
    const checking = new Verb('ibv_reg_mr', 'Cannot register memory')
    const rights = checkAccess(checking, access)
    if ((rights.remoteWrite || rights.remoteAtomic) && !rights.localWrite) {
      throw checking.error('EINVAL', 'a peer may change only memory that the device may write', 'Add localWrite: true')
    }
    const pinned = checking.check(() => new PinnedSpan(span))
    const { byteLength } = pinned
    const { device, limits } = this.context
    const verb = new Verb('ibv_reg_mr', `Cannot register ${formatBytes(byteLength)} on ${device.name}`)
    try {
      if (byteLength === 0) throw verb.error('EINVAL', 'the span is empty', 'Register at least one byte')
      if (byteLength > limits.maxRegionBytes) {
        const why = `a region holds at most ${formatBytes(limits.maxRegionBytes)}`
        throw verb.error('EINVAL', why, 'Register subspans')
      }
      const native = await pinned.register(handleOf(this, verb), flagsOf(rights), verb)
      const lifetime = pinned.adopt(native.handle, lifetimeOf(this))
      // Either may have closed meanwhile.
      handleOf(this, verb)
      if (pinned.isPoolClosed) throw verb.error('EBADF', 'the pool is closed', 'Create a new one')
      return new StandardRegion(lifetime, this, native, byteLength, rights)
    } catch (error) {
      pinned.close()
      throw error
    }
  }
}

/** Holds a block from before its registration until after the end of it. It knows nothing of the public region. */
class PinnedSpan {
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

  async register(domain: DomainHandle, flags: number, verb: Verb): Promise<NativeRegion> {
    const { slab, offset, byteLength } = this.hold.extent
    try {
      // With the addon, every pool is a memfd.
      return await verbs().registerInBackground(domain, (slab as MemfdSlab).mapping, offset, byteLength, flags)
    } catch (thrown) {
      throw verb.explain(thrown)
    }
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
