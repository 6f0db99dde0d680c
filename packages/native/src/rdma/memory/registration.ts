import { formatBytes, RpcError, type Slab } from '@rdma-rpc/core'
import { MemfdSlab } from '../../memory/memfd-slab.js'
import { type DomainHandle, type NativeRegion, verbs } from '../../verbs/base/bindings.js'
import { explain } from '../../verbs/base/failures.js'
import type { OpenDevice } from '../../verbs/base/open-device.js'

/** Up to here, pinning takes about as long as a visit to the thread pool. */
const usualBlockingLimitBytes = 256 * 1024

export interface Range {
  readonly slab: Slab
  readonly offset: number
  readonly byteLength: number
}

/** An extent as the device knows it: at `offset` in `region`, until `release`, which is safe to repeat. */
export interface Registered {
  readonly region: NativeRegion
  readonly offset: number
  release(): Promise<void> | void
}

export async function register(
  device: OpenDevice,
  domain: DomainHandle,
  range: Range,
  access: number,
  blockingLimitBytes = usualBlockingLimitBytes,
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
    if (byteLength <= blockingLimitBytes) return verbs().registerNow(domain, slab.mapping, offset, byteLength, access)
    return await verbs().registerInBackground(domain, slab.mapping, offset, byteLength, access)
  } catch (thrown) {
    throw explain(thrown, doing())
  }
}

/** The region is closed on return, and out of the device's reach once this resolves. */
export async function deregister(
  { handle }: NativeRegion,
  byteLength: number,
  blockingLimitBytes = usualBlockingLimitBytes,
): Promise<void> {
  if (byteLength <= blockingLimitBytes) verbs().close(handle)
  else await verbs().deregisterInBackground(handle)
}
