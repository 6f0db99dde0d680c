import { ByteView, formatBytes, type PollMode, RpcError } from '@rdma-rpc/core'
import { MemfdSlab } from '../memory/memfd-slab.js'
import {
  AccessFlag,
  type BlockPump,
  type DeviceAttributes,
  type DomainHandle,
  type IdHandle,
  type QueuePairHandle,
  type RegionHandle,
  type VerbsHandle,
  verbs,
} from './bindings.js'
import { Device } from './device.js'
import type { RdmaSettings } from './options.js'

export const blockHeaderBytes = 4
/** Receive buffers that no credit stands for: two for blocks that only return credit, and one for the goodbye. */
const spareReceives = 3
/** Slots of the send queue for one-sided operations, binds and invalidations. */
const wantedWorkSlots = 32
/** What fits a 256-byte request on mlx5. Beyond that, copying costs more than the card's own fetch. */
const wantedInlineBytes = 220
/** More READs at once gain nothing, and a responder reserves resources for each. */
const wantedReadDepth = 16
const pageBytes = 4096
export const recordWords = 4

/** One region holds the receive buffers, then the send buffers, then a result for each work slot's atomic. */
export interface Layout {
  readonly depth: number
  readonly bufferBytes: number
  readonly slotBytes: number
  readonly receiveSlots: number
  readonly workSlots: number
  readonly sendsOffset: number
  readonly resultsOffset: number
  readonly totalBytes: number
}

/** What the settings ask for, cut down to what the device allows. */
export function planLayout({ queueDepth, bufferBytes }: RdmaSettings, device: DeviceAttributes): Layout {
  const slotBytes = Math.ceil((blockHeaderBytes + bufferBytes) / 64) * 64
  const workSlots = Math.min(wantedWorkSlots, device.maxQueueDepth >> 1, device.maxCompletions >> 2)
  const slotsInRegion = Math.floor((Math.min(device.maxRegionBytes, 2 ** 31) - pageBytes) / slotBytes)
  const depth = Math.min(
    queueDepth,
    device.maxQueueDepth - Math.max(workSlots, spareReceives),
    (device.maxCompletions - workSlots - spareReceives) >> 1,
    (slotsInRegion - spareReceives) >> 1,
  )
  if (depth < 1) {
    const message = `${device.name} has no room for buffers of ${formatBytes(bufferBytes)}. Lower rdma.bufferBytes.`
    throw new RpcError('RESOURCE_EXHAUSTED', message)
  }
  const receiveSlots = depth + spareReceives
  const sendsOffset = receiveSlots * slotBytes
  const resultsOffset = sendsOffset + depth * slotBytes
  const totalBytes = resultsOffset + workSlots * 8
  return { depth, bufferBytes, slotBytes, receiveSlots, workSlots, sendsOffset, resultsOffset, totalBytes }
}

/** Everything that one connection has on its device, with its receives posted. */
export class Queues {
  readonly device: Device
  readonly layout: Layout
  /** Whether the domain is shared, so that grants must be windows. */
  readonly usesWindows: boolean
  readonly maxMessageBytes: number
  readonly domain: DomainHandle
  readonly region: RegionHandle
  readonly queuePair: QueuePairHandle
  readonly pump: BlockPump
  readonly memory: ByteView
  /** The pump's latest batch of completions. */
  readonly records = new Uint32Array(32 * recordWords)
  onRecords: (count: number) => void = () => {}
  onFailure: (why: string) => void = () => {}
  private readonly owned: VerbsHandle[] = []
  private readonly buffers: MemfdSlab
  private stopListening: (() => void) | undefined

  constructor(id: IdHandle, settings: RdmaSettings, poll: PollMode) {
    const native = verbs()
    this.device = Device.of(id)
    const { context, attributes } = this.device
    this.layout = planLayout(settings, attributes)
    this.usesWindows = settings.windows && this.device.canShareDomain
    const { depth, workSlots, receiveSlots, slotBytes, totalBytes } = this.layout
    this.buffers = MemfdSlab.createPrivate(totalBytes)
    try {
      this.maxMessageBytes = native.queryPort(context, native.queryId(id).device?.portNumber ?? 1).maxMessageBytes
      this.memory = new ByteView(this.buffers.bytes())
      this.domain = this.usesWindows ? this.device.sharedDomain : this.own(native.createProtectionDomain(context))
      this.region = native.registerNow(this.domain, this.buffers.mapping, 0, totalBytes, AccessFlag.localWrite).handle
      this.own(this.region)
      // An error completes unsignalled requests too, so every slot of both queues needs its entry.
      const completions = native.createCompletionQueue(context, depth + workSlots + receiveSlots)
      const queue = this.own(completions.handle)
      const pair = native.createQueuePair(
        id,
        this.domain,
        queue,
        queue,
        depth + workSlots,
        receiveSlots,
        wantedInlineBytes,
      )
      this.queuePair = this.own(pair.handle)
      const onRecords = (count: number): void => this.onRecords(count)
      this.pump = native.createBlockPump(
        pair.handle,
        queue,
        this.region,
        slotBytes,
        receiveSlots,
        poll,
        this.records,
        onRecords,
      )
      this.stopListening = this.device.onFailure([pair.serial, completions.serial], (why) => this.onFailure(why))
      if (settings.ackTimeoutExponent !== undefined) native.setAckTimeout(id, settings.ackTimeoutExponent)
    } catch (thrown) {
      this.destroy()
      this.freeBuffers()
      throw thrown
    }
  }

  get pinnedBytes(): number {
    return this.owned.length === 0 ? 0 : Math.ceil(this.layout.totalBytes / pageBytes) * pageBytes
  }

  get initiatorDepth(): number {
    return Math.min(wantedReadDepth, this.device.attributes.maxReads)
  }

  get responderResources(): number {
    return Math.min(wantedReadDepth, this.device.attributes.maxServedReads)
  }

  /** After this the device touches no memory for this connection, nor for its peer. */
  destroyQueuePair(): void {
    verbs().close(this.queuePair)
  }

  /** Blocks that have arrived stay readable until `freeBuffers`. */
  destroy(): void {
    this.stopListening?.()
    for (const handle of this.owned.splice(0).reverse()) verbs().close(handle)
  }

  freeBuffers(): void {
    this.buffers.close()
  }

  private own<Handle extends VerbsHandle>(handle: Handle): Handle {
    this.owned.push(handle)
    return handle
  }
}
