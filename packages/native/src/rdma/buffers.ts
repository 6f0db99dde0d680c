import { ByteView, type RdmaSettings } from '@rdma-rpc/core'
import { MemfdSlab } from '../memory/memfd-slab.js'
import { AccessFlag, type DomainHandle, type IdHandle, type NativeRegion, verbs } from '../verbs/base/bindings.js'
import { OpenDevice } from '../verbs/base/open-device.js'
import { type Layout, pageBytes, planLayout } from './layout.js'
import { deregister, register } from './memory/registration.js'

/** Up to here, pinning is small beside the creation of a queue pair, and a connect does not wait for the thread pool. */
const blockingLimitBytes = 4 * 1024 * 1024

/** A connection's registered send and receive buffers, and the domain that they are in. */
export class Buffers {
  readonly memory: ByteView
  pinnedBytes: number

  static async create(boundId: IdHandle, settings: RdmaSettings): Promise<Buffers> {
    const device = OpenDevice.of(boundId)
    const layout = planLayout(settings, device.attributes)
    const usesWindows = settings.windows && device.canShareDomain
    const domain = usesWindows ? device.sharedDomain : verbs().createProtectionDomain(device.context)
    let slab: MemfdSlab | undefined
    try {
      slab = MemfdSlab.createPrivate(layout.totalBytes)
      const range = { slab, offset: 0, byteLength: layout.totalBytes }
      const region = await register(device, domain, range, AccessFlag.localWrite, blockingLimitBytes)
      return new Buffers(device, layout, usesWindows, domain, region, slab)
    } catch (thrown) {
      if (!usesWindows) verbs().close(domain)
      slab?.close()
      throw thrown
    }
  }

  private constructor(
    readonly device: OpenDevice,
    readonly layout: Layout,
    /** Whether the domain is shared, so that grants must be windows. */
    readonly usesWindows: boolean,
    readonly domain: DomainHandle,
    readonly region: NativeRegion,
    private readonly slab: MemfdSlab,
  ) {
    this.memory = new ByteView(slab.bytes())
    this.pinnedBytes = Math.ceil(layout.totalBytes / pageBytes) * pageBytes
  }

  /** Batches that have arrived stay readable until `free`. Safe to repeat. */
  unpin(): void {
    if (this.pinnedBytes === 0) return
    this.pinnedBytes = 0
    void deregister(this.region, this.layout.totalBytes, blockingLimitBytes)
    if (!this.usesWindows) verbs().close(this.domain)
  }

  free(): void {
    this.unpin()
    this.slab.close()
  }
}
