import {
  type Access,
  type Extent,
  formatBytes,
  type LinkGrant,
  type LinkStats,
  type RemoteKey,
  type RemoteMemory,
  RpcError,
} from '@rdma-rpc/core'
import { AccessFlag, Operation, verbs } from '../../verbs/base/bindings.js'
import { explain } from '../../verbs/base/failures.js'
import { Canary } from '../../verbs/base/soft-roce.js'
import type { Buffers } from '../buffers.js'
import type { Queues } from '../queues.js'
import { fitsOneRegion, poolAccess, poolRange, poolRegion } from './pool-regions.js'
import { deregister, type Registered, register } from './registration.js'
import { maxWindowBytes, Windows } from './windows.js'
import { WorkSlots } from './work-slots.js'

/** Batches wait behind the chunks in the send queue: four of these take a third of a millisecond at 100 Gb/s. */
const wantedChunkBytes = 1024 * 1024

const maxReadAttempts = 16

const keepRegistered = (): void => {}

/**
 * One-sided operations by the device. In a shared domain pools are registered whole, and peers reach them through
 * windows only. In a domain of the connection's own, just the ranges that are granted or transferred are registered.
 */
export class DeviceMemory implements RemoteMemory {
  readonly chunkBytes: number
  readonly chunksInFlight = 4
  readonly work: WorkSlots
  peerHasAtomics = false
  pinnedBytes = 0
  private readonly windows: Windows | undefined
  private readonly ranges = new Set<Registered>()

  constructor(
    private readonly buffers: Buffers,
    private readonly queues: Queues,
    private readonly stats: LinkStats,
  ) {
    this.chunkBytes = Math.min(wantedChunkBytes, queues.maxMessageBytes, buffers.device.attributes.maxRegionBytes)
    this.work = new WorkSlots(buffers.layout.workSlots, queues.pump)
    this.windows = buffers.usesWindows ? new Windows(queues.queuePair, this.work) : undefined
  }

  async grant(extent: Extent, access: Access): Promise<LinkGrant> {
    const { byteLength } = extent
    const doing = (): string => `Cannot grant ${formatBytes(byteLength)} on ${this.buffers.device.attributes.name}`
    if (this.windows !== undefined && byteLength > maxWindowBytes) {
      const remedy = 'Grant it in smaller spans, or set rdma: { windows: false }'
      throw new RpcError('OUT_OF_RANGE', `${doing()}: a memory window holds at most 2 GiB. ${remedy}.`)
    }
    const rights = this.remoteRights(access)
    if (this.windows === undefined) {
      const { region, release } = await this.acquire(extent, access === 'r' ? rights : rights | AccessFlag.localWrite)
      return { addr: region.addr, rkey: region.rkey, withdraw: async () => release() }
    }
    const registered = await this.acquire(extent, poolAccess, !this.buffers.device.keepsWindowBounds)
    try {
      return await this.windows.grant(registered, byteLength, rights)
    } catch (thrown) {
      await registered.release()
      throw explain(thrown, doing())
    }
  }

  async read(from: RemoteKey, into: Extent): Promise<void> {
    // On iWARP the answer to a READ arrives as a remote write.
    const isIwarp = this.buffers.device.attributes.transport === 'iwarp'
    await this.transfer(Operation.read, from, into, AccessFlag.localWrite | (isIwarp ? AccessFlag.remoteWrite : 0))
    this.stats.bytesReceived += into.byteLength
  }

  async write(to: RemoteKey, from: Extent): Promise<void> {
    await this.transfer(Operation.write, to, from, 0)
    this.stats.bytesSent += from.byteLength
  }

  fetchAdd(at: RemoteKey, add: bigint): Promise<bigint> {
    return this.atomic(Operation.fetchAdd, at, add, 0n)
  }

  compareSwap(at: RemoteKey, expected: bigint, next: bigint): Promise<bigint> {
    return this.atomic(Operation.compareSwap, at, expected, next)
  }

  /** Call it once the queue pair is destroyed. */
  end(error: RpcError): void {
    this.work.end(error)
    for (const range of this.ranges) void range.release()
  }

  private remoteRights(access: Access): number {
    if (access === 'r') return AccessFlag.remoteRead
    if (access === 'w') return AccessFlag.remoteWrite
    const atomics = this.buffers.device.attributes.atomics ? AccessFlag.remoteAtomic : 0
    return AccessFlag.remoteRead | AccessFlag.remoteWrite | atomics
  }

  /** The slot comes first, so that transfers that wait pin nothing. */
  private transfer(operation: Operation, { addr, rkey }: RemoteKey, extent: Extent, access: number): Promise<void> {
    return this.work.withSlot(async (slot) => {
      const { region, offset, release } = await this.acquire(extent, access)
      let canary: Canary | undefined
      try {
        // A process that reads memory onto itself would copy the mark.
        const needsCanary =
          operation === Operation.read &&
          !this.buffers.device.hasSoundCompletions &&
          addr !== region.addr + BigInt(offset)
        for (let attempt = 0; attempt < maxReadAttempts; attempt++) {
          this.work.checkOpen()
          canary?.remove()
          if (needsCanary) canary = new Canary(extent.bytes())
          verbs().post(this.queues.queuePair, operation, slot, region.handle, offset, extent.byteLength, addr, rkey)
          await this.work.completion(slot)
          if (canary?.isUntouched !== true) return
        }
        throw new RpcError(
          'UNAVAILABLE',
          `A read got no data in ${maxReadAttempts} attempts. Check the network for loss.`,
        )
      } catch (thrown) {
        canary?.remove()
        throw explain(thrown, `Cannot transfer ${formatBytes(extent.byteLength)}`)
      } finally {
        await release()
      }
    })
  }

  private async atomic(
    operation: Operation,
    { addr, rkey }: RemoteKey,
    first: bigint,
    second: bigint,
  ): Promise<bigint> {
    const { device, region, layout, memory } = this.buffers
    if (!device.attributes.atomics || !this.peerHasAtomics) {
      const whose = device.attributes.atomics ? "the peer's device" : `the device ${device.attributes.name}`
      throw new RpcError('UNIMPLEMENTED', `Cannot run an atomic operation: ${whose} has none. Use a call instead.`)
    }
    const old = await this.work.withSlot(async (slot) => {
      const offset = layout.resultsOffset + slot * 8
      const canary = device.hasSoundCompletions ? undefined : new Canary(memory.bytes.subarray(offset, offset + 8))
      try {
        verbs().post(this.queues.queuePair, operation, slot, region.handle, offset, 8, addr, rkey, first, second)
      } catch (thrown) {
        throw explain(thrown, 'Cannot run an atomic operation')
      }
      return this.work.completion(slot, () =>
        canary?.isUntouched ? undefined : memory.view.getBigUint64(offset, true),
      )
    })
    if (old !== undefined) return old
    // Unlike a READ, it cannot be repeated.
    const why = `${device.attributes.name} lost its result, as Soft-RoCE can when the network drops packets`
    throw new RpcError('UNAVAILABLE', `An atomic operation may have taken effect, but ${why}. Read the value to see.`)
  }

  /** `access` applies in a domain of the connection's own. With `isExact` the region holds no more than the extent. */
  private async acquire(extent: Extent, access: number, isExact = false): Promise<Registered> {
    const { device, usesWindows } = this.buffers
    const { slab, offset, byteLength } = extent
    this.work.checkOpen()
    if (usesWindows && fitsOneRegion(slab, device) && (!isExact || byteLength === slab.byteLength)) {
      return { region: await poolRegion(slab, device), offset, release: keepRegistered }
    }
    let range: Registered | undefined
    try {
      range = await (usesWindows ? poolRange(extent, device) : this.registerOwn(extent, access))
      this.work.checkOpen()
      return this.releaseAtEnd(range)
    } catch (thrown) {
      await range?.release()
      // A registration that failed because the link ended should say so.
      this.work.checkOpen()
      throw thrown
    }
  }

  private async registerOwn(extent: Extent, access: number): Promise<Registered> {
    const { byteLength } = extent
    const region = await register(this.buffers.device, this.buffers.domain, extent, access)
    this.pinnedBytes += byteLength
    let released: Promise<void> | undefined
    const release = (): Promise<void> => {
      if (released === undefined) this.pinnedBytes -= byteLength
      released ??= deregister(region, byteLength)
      return released
    }
    return { region, offset: 0, release }
  }

  private releaseAtEnd(range: Registered): Registered {
    this.ranges.add(range)
    const release = (): Promise<void> | void => {
      this.ranges.delete(range)
      return range.release()
    }
    return { ...range, release }
  }
}
