import {
  type Access,
  allEnded,
  type Direction,
  type Extent,
  formatBytes,
  keyOf,
  type LinkGrant,
  type LinkStats,
  messageOf,
  type RemoteKey,
  RpcError,
  type Slab,
  setImmediate,
  type TransferRange,
} from '@rdma-rpc/core'
import { AccessFlag, type NativeRegion, Operation, relaxedOrderingFlag, verbs } from '../../verbs/base/bindings.js'
import { explain } from '../../verbs/base/failures.js'
import { expectAtomicAnswer, isSoftRoce, keepsWindowBounds, readUntilAnswered } from '../../verbs/base/soft-roce.js'
import type { MessageBuffer } from '../queues/buffer-pool.js'
import type { LinkQueues } from '../queues/link-queues.js'
import { MemoryWindows, maxWindowBytes } from './memory-windows.js'
import { poolRegionsOf } from './pool-regions.js'
import { PrivateDomain } from './private-domain.js'
import { fitsOneRegion, type RegionCache } from './region-cache.js'
import type { Registered } from './registration.js'
import { WorkSlots } from './work-slots.js'

/** Batches wait behind the chunks in the send queue: four of these take a third of a millisecond at 100 Gb/s. */
const wantedChunkBytes = 1024 * 1024

interface SharedDomain {
  readonly regions: RegionCache
  readonly windows: MemoryWindows
}

/**
 * One-sided operations by the device. In the shared domain pools are registered whole, and peers reach them through
 * windows only. In a domain of the connection's own, just the ranges that are granted or transferred are registered.
 */
export class DeviceMemory {
  readonly chunkBytes: number
  readonly chunksInFlight = 4
  readonly work: WorkSlots
  peerHasAtomics = false
  private readonly domain: SharedDomain | PrivateDomain
  private readonly isSoftRoce: boolean
  /** Those in use, which the end of the link releases. */
  private readonly ranges = new Set<Registered>()
  /** The pools that a further path holds, each with the removal of its close listener. */
  private readonly pools = new Map<Slab, { held: Promise<Registered>; stopListening: () => void }>()
  /** Eight bytes for each work slot, from the first atomic on. */
  private reservingResults: Promise<void> | undefined = undefined
  private results: MessageBuffer | undefined = undefined

  /** `endConnection` takes effect before it returns. */
  constructor(
    private readonly queues: LinkQueues,
    relaxedOrdering: boolean,
    private readonly stats: LinkStats,
    private readonly endConnection: (why: string) => void,
  ) {
    const { device, plan } = queues
    const orderingFlag = relaxedOrdering ? relaxedOrderingFlag : 0
    this.chunkBytes = Math.min(wantedChunkBytes, queues.maxMessageBytes, device.attributes.maxRegionBytes)
    this.work = new WorkSlots(plan.workSlots)
    this.isSoftRoce = isSoftRoce(device.attributes)
    this.domain = plan.sharesDomain
      ? {
          regions: poolRegionsOf(device, orderingFlag),
          windows: new MemoryWindows(queues.queuePair.handle, this.work),
        }
      : new PrivateDomain(device, queues.domain, orderingFlag, queues.isOptional, endConnection)
  }

  get pinnedBytes(): number {
    return this.domain instanceof PrivateDomain ? this.domain.pinnedBytes : 0
  }

  async grant(extent: Extent, access: Access): Promise<LinkGrant> {
    const { domain } = this
    const rights = this.remoteRights(access)
    if (domain instanceof PrivateDomain) return domain.grantOf(await this.hold(() => domain.expose(extent, rights)))

    const { byteLength } = extent
    const { attributes } = this.queues.device
    const { isOptional } = this.queues
    const doing = (): string => `Cannot grant ${formatBytes(byteLength)} on ${attributes.name}`
    if (byteLength > maxWindowBytes) {
      const remedy = 'Grant it in smaller spans, or set rdma: { windows: false }'
      throw new RpcError('OUT_OF_RANGE', `${doing()}: a memory window holds at most 2 GiB. ${remedy}.`)
    }
    const registered = await this.hold(() =>
      keepsWindowBounds(attributes)
        ? domain.regions.acquirePool(extent, isOptional)
        : domain.regions.acquireExact(extent, isOptional),
    )
    try {
      return await domain.windows.grant(registered, byteLength, rights)
    } catch (thrown) {
      await registered.release()
      throw explain(thrown, doing())
    }
  }

  transfer(direction: Direction, ranges: readonly TransferRange[]): Promise<void> {
    return allEnded(ranges.map((range) => this.transferRange(direction, keyOf(range), range.extent)))
  }

  /** Registers local memory until it is released, or the link ends. */
  pin(extent: Extent, isReadTarget: boolean): Promise<Registered> {
    const { domain } = this
    return this.hold(() =>
      domain instanceof PrivateDomain
        ? domain.acquire(extent, isReadTarget)
        : domain.regions.acquirePool(extent, this.queues.isOptional),
    )
  }

  /** For a further path: keeps the pool pinned until it closes or the link ends, where pools are registered whole. */
  async holdPool(slab: Slab): Promise<void> {
    const { domain, pools } = this
    this.work.checkOpen()
    if (domain instanceof PrivateDomain || !fitsOneRegion(slab, this.queues.device)) return
    if (!pools.has(slab)) {
      const held = this.hold(() => domain.regions.acquirePool({ slab, offset: 0, byteLength: slab.byteLength }, true))
      const stopListening = slab.onClose(async () => {
        pools.delete(slab)
        await (await held.catch(() => undefined))?.release()
      })
      pools.set(slab, { held, stopListening })
    }
    await pools.get(slab)?.held
  }

  /**
   * Posts a WRITE within this call, so that a batch sent afterwards arrives behind its bytes. It needs a free slot. The
   * promise never rejects. Undefined if the post has failed, which ends the link.
   */
  writeNow(key: RemoteKey, source: Registered, start: number, bytes: number): Promise<void> | undefined {
    let isPosted = false
    const written = this.work.withSlot((slot) => {
      const completion = this.post(Operation.write, slot, source.region, source.offset + start, bytes, key)
      isPosted = true
      return completion
    })
    const ended = written.catch(
      (thrown) => void setImmediate(() => this.endConnection(`a write failed (${messageOf(thrown)})`)),
    )
    return isPosted ? ended : undefined
  }

  async atomic(operation: Operation, { addr, rkey }: RemoteKey, operand: bigint, swap: bigint): Promise<bigint> {
    const { device, queuePair } = this.queues
    const { name, atomics } = device.attributes
    if (!atomics || !this.peerHasAtomics) {
      const whose = atomics ? "the peer's device" : `the device ${name}`
      throw new RpcError('UNIMPLEMENTED', `Cannot run an atomic operation: ${whose} has none. Use a call instead.`)
    }
    return this.work.withSlot(async (slot) => {
      if (this.results === undefined) await this.reserveResults()
      this.work.checkOpen()
      const { memory, segment, offset: start } = this.results as MessageBuffer
      const offset = start + slot * 8
      const checkAnswer = this.isSoftRoce
        ? expectAtomicAnswer(memory.bytes.subarray(offset, offset + 8), name)
        : undefined
      try {
        verbs().post(queuePair.handle, operation, slot, segment.pinned.region, offset, 8, addr, rkey, operand, swap)
      } catch (thrown) {
        throw explain(thrown, 'Cannot run an atomic operation')
      }
      return this.work.completion(slot, () => {
        checkAnswer?.()
        return memory.view.getBigUint64(offset, true)
      })
    })
  }

  /** Call it once the queue pair is destroyed. */
  end(error: RpcError): void {
    this.work.end(error)
    if (this.domain instanceof PrivateDomain) this.domain.close()
    for (const range of this.ranges) void range.release()
    for (const { stopListening } of this.pools.values()) stopListening()
    this.pools.clear()
    if (this.results !== undefined) this.queues.sendPool.give(this.results)
  }

  private remoteRights(access: Access): number {
    if (access === 'r') return AccessFlag.remoteRead
    if (access === 'w') return AccessFlag.remoteWrite
    const atomics = this.queues.device.attributes.atomics ? AccessFlag.remoteAtomic : 0
    return AccessFlag.remoteRead | AccessFlag.remoteWrite | atomics
  }

  /** The slot comes first, so that transfers that wait pin nothing. */
  private transferRange(direction: Direction, key: RemoteKey, extent: Extent): Promise<void> {
    const isRead = direction === 'read'
    return this.work.withSlot(async (slot) => {
      const { region, offset, release } = await this.pin(extent, isRead)
      const run = (): Promise<void> => this.post(Operation[direction], slot, region, offset, extent.byteLength, key)
      try {
        // A process that reads memory onto itself would copy the mark that shows an answer to be missing.
        const mayLoseAnswer = this.isSoftRoce && isRead && key.addr !== region.addr + BigInt(offset)
        await (mayLoseAnswer ? readUntilAnswered(extent.bytes(), run) : run())
        this.stats[isRead ? 'bytesReceived' : 'bytesSent'] += extent.byteLength
      } catch (thrown) {
        throw explain(thrown, `Cannot transfer ${formatBytes(extent.byteLength)}`)
      } finally {
        await release()
      }
    })
  }

  /** Throws if the post fails, and otherwise resolves at the request's completion. */
  private post(
    operation: Operation,
    slot: number,
    region: NativeRegion,
    offset: number,
    bytes: number,
    key: RemoteKey,
  ): Promise<void> {
    this.work.checkOpen()
    verbs().post(this.queues.queuePair.handle, operation, slot, region.handle, offset, bytes, key.addr, key.rkey)
    return this.work.completion(slot)
  }

  private reserveResults(): Promise<void> {
    this.reservingResults ??= this.queues.reserve(1, 0).then(
      () => {
        this.work.checkOpen()
        this.results = this.queues.sendPool.take()
      },
      (thrown) => {
        this.reservingResults = undefined
        this.work.checkOpen()
        throw thrown
      },
    )
    return this.reservingResults
  }

  /** Until it is released, or the link ends. */
  private async hold(acquire: () => Promise<Registered>): Promise<Registered> {
    this.work.checkOpen()
    let range: Registered | undefined
    try {
      range = await acquire()
      this.work.checkOpen()
    } catch (thrown) {
      await range?.release()
      // A registration that failed because the link ended should say so.
      this.work.checkOpen()
      throw thrown
    }
    const held = range
    this.ranges.add(held)
    const release = (): Promise<void> | void => {
      this.ranges.delete(held)
      return held.release()
    }
    return { region: held.region, offset: held.offset, release }
  }
}
