import { formatBytes, type Span } from '@rdma-rpc/core'
import { checkAccess, flagsOf } from './access.js'
import { type DomainHandle, verbs } from './base/bindings.js'
import { handleOf, Lifetime, VerbsObject } from './lifetime.js'
import { StandardRegion } from './memory-region.js'
import type { ParentContext } from './parent-context.js'
import { PinnedSpan } from './pinned-span.js'
import { VerbsSharedReceiveQueue } from './shared-receive-queue.js'
import type { MemoryAccess, MemoryRegion, ProtectionDomain, SharedReceiveQueue } from './types/objects.js'
import { Verb } from './verb.js'

export class VerbsProtectionDomain extends VerbsObject<DomainHandle> implements ProtectionDomain {
  constructor(readonly context: ParentContext) {
    const verb = new Verb('ibv_alloc_pd', `Cannot create a protection domain on ${context.device.name}`)
    const parent = handleOf(context, verb)
    const handle = verb.call(() => verbs().createProtectionDomain(parent))
    super(new Lifetime(handle))
  }

  get [Symbol.toStringTag](): string {
    return 'ProtectionDomain'
  }

  createSharedReceiveQueue(depth: number): SharedReceiveQueue {
    return new VerbsSharedReceiveQueue(this, depth)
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
      const lifetime = pinned.adopt(native.handle)
      // Either may have closed meanwhile.
      handleOf(this, verb)
      if (pinned.isPoolClosed) throw verb.error('EBADF', 'the pool is closed', 'Create a new one')
      return new StandardRegion(lifetime, this, native, pinned, rights)
    } catch (error) {
      pinned.close()
      throw error
    }
  }
}
