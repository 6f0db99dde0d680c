import { ByteView, type Extent, formatBytes, RpcError, type Slab } from '@rdma-rpc/core'
import { MemfdSlab } from '../../memory/memfd-slab.js'
import { AccessFlag, type DomainHandle, type NativeRegion, verbs } from '../../verbs/base/bindings.js'
import { explain } from '../../verbs/base/failures.js'
import type { OpenDevice } from '../../verbs/base/open-device.js'
import { trackUnpinning, withLockedMemory } from '../optional-pins.js'
import { BufferPool } from '../queues/buffer-pool.js'

/** Up to here, pinning takes about as long as a visit to the thread pool. */
const blockingLimitBytes = 256 * 1024

export type Range = Pick<Extent, 'slab' | 'offset' | 'byteLength'>

/** An extent as the device knows it: at `offset` in `region`, until `release`, which is safe to repeat. */
export interface Registered {
  readonly region: NativeRegion
  readonly offset: number
  release(): Promise<void> | void
}

const optionalSlabs = new WeakSet<Slab>()

/** Memory whose registration, by a grant or a transfer too, fails at the limit and makes no other pin give way. */
export function createOptionalSlab(byteLength: number): MemfdSlab {
  const slab = MemfdSlab.createPrivate(byteLength)
  optionalSlabs.add(slab)
  return slab
}

/** An optional registration fails at the locked-memory limit. Any other makes the optional ones give way. */
export async function register(
  device: OpenDevice,
  domain: DomainHandle,
  range: Range,
  access: number,
  isOptional = false,
): Promise<NativeRegion> {
  const { slab, offset, byteLength } = range
  const { name, maxRegionBytes } = device.attributes
  const doing = (): string => `Cannot register ${formatBytes(byteLength)} on ${name}`
  if (!(slab instanceof MemfdSlab)) {
    throw new RpcError('INVALID_ARGUMENT', `${doing()}: it is heap memory. Take it from a pool made with the addon.`)
  }
  if (byteLength > maxRegionBytes) {
    const why = `the device takes at most ${formatBytes(maxRegionBytes)} at once`
    throw new RpcError('OUT_OF_RANGE', `${doing()}: ${why}. Grant it in smaller spans.`)
  }
  try {
    const step = byteLength <= blockingLimitBytes ? 'registerNow' : 'registerInBackground'
    const pin = (): NativeRegion | Promise<NativeRegion> =>
      verbs()[step](domain, slab.mapping, offset, byteLength, access)
    return await (isOptional || optionalSlabs.has(slab) ? pin() : withLockedMemory(pin, byteLength))
  } catch (thrown) {
    throw explain(thrown, doing())
  }
}

/** The region is closed on return, and out of the device's reach once this resolves. */
export async function deregister({ handle }: NativeRegion, byteLength: number): Promise<void> {
  if (byteLength <= blockingLimitBytes) verbs().close(handle)
  else await trackUnpinning(verbs().deregisterInBackground(handle))
}

/** Its buffers never have relaxed ordering: they are small, and gain nothing by it. */
export function createBufferPool(device: OpenDevice, domain: DomainHandle, slotBytes: number): BufferPool {
  return new BufferPool(slotBytes, device.attributes.maxRegionBytes, async (byteLength) => {
    // Whoever reserves required buffers makes room for them.
    const slab = createOptionalSlab(byteLength)
    try {
      const region = await register(device, domain, { slab, offset: 0, byteLength }, AccessFlag.localWrite)
      const unpin = (): void => {
        void deregister(region, byteLength)
        slab.close()
      }
      return { memory: new ByteView(slab.bytes()), region: region.handle, lkey: region.lkey, unpin }
    } catch (thrown) {
      slab.close()
      throw thrown
    }
  })
}
