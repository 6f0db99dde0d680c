import { formatBytes, type RdmaSettings, RpcError } from '@rdma-rpc/core'
import type { DeviceAttributes } from '../../verbs/base/bindings.js'
import { sharesReceivesAcrossDomains } from '../../verbs/base/soft-roce.js'
import { batchHeaderBytes, noticeBatchBytes, spareReceives } from '../flow/batch-format.js'

/** The most buffers that a busy connection has in each direction, unless `queueDepth` is given. */
const defaultDepth = 24
/** With two credits, each reply returns the credit for the call before it, and no batch is sent for credit alone. */
const guaranteedCredits = 2
/** Slots of the send queue for one-sided operations, binds and invalidations. */
const wantedWorkSlots = 32

/** The sizes of a connection's queues. */
export interface Plan {
  /** The most batches under way in each direction. */
  readonly depth: number
  /** What it has without borrowing. */
  readonly guaranteedCredits: number
  readonly guaranteedSendBuffers: number
  /** The longest body of a batch. */
  readonly bufferBytes: number
  /** The room that one buffer takes. */
  readonly slotBytes: number
  readonly workSlots: number
  readonly sendSlots: number
  readonly receiveSlots: number
  /** Whether it is in the device's shared domain, where grants must be windows. */
  readonly sharesDomain: boolean
  readonly sharesReceives: boolean
}

/** What the settings ask for, cut down to what the device allows. */
export function planQueues(settings: RdmaSettings, device: DeviceAttributes, canShareDomain: boolean): Plan {
  const { queueDepth, bufferBytes } = settings
  // A buffer ends with room for a batch without frames: see `SendBuffers`.
  const slotBytes = Math.ceil((batchHeaderBytes + bufferBytes + noticeBatchBytes) / 64) * 64
  const workSlots = Math.min(wantedWorkSlots, device.maxQueueDepth >> 1, device.maxCompletions >> 2)
  const slotsInRegion = Math.floor(Math.min(device.maxRegionBytes, 2 ** 31) / slotBytes)
  const depth = Math.min(
    queueDepth ?? defaultDepth,
    device.maxQueueDepth - Math.max(workSlots, spareReceives),
    (device.maxCompletions - workSlots - spareReceives) >> 1,
    (slotsInRegion - spareReceives) >> 1,
  )
  if (depth < 1) {
    const message = `${device.name} has no room for buffers of ${formatBytes(bufferBytes)}. Lower rdma.bufferBytes.`
    throw new RpcError('RESOURCE_EXHAUSTED', message)
  }
  const receiveSlots = depth + spareReceives
  const sharesDomain = settings.windows && canShareDomain
  // In the shared domain, so never on iWARP: there a peer that ignores its credits would end the others' connections.
  const wantsToShare = settings.sharedReceiveQueue ?? (sharesDomain && queueDepth === undefined)
  const canShare = receiveSlots <= device.maxSharedReceives && (sharesDomain || sharesReceivesAcrossDomains(device))
  return {
    depth,
    guaranteedCredits: queueDepth === undefined ? Math.min(guaranteedCredits, depth) : depth,
    guaranteedSendBuffers: queueDepth === undefined ? 1 : depth,
    bufferBytes,
    slotBytes,
    workSlots,
    sendSlots: depth + workSlots,
    receiveSlots,
    sharesDomain,
    sharesReceives: wantsToShare && canShare,
  }
}

/**
 * A card pins 64 bytes for each entry, and not every card can resize a queue. So the first is small, for two dozen
 * connections, and each further one four times as large. mlx5 adds one entry and rounds up to a power of two.
 * The growth stops early because bnxt_re walks the whole ring whenever a queue pair closes.
 */
export function planCompletionEntries(plan: Plan, device: DeviceAttributes, earlierQueues: number): number {
  const slots = plan.sendSlots + plan.receiveSlots
  const wanted = Math.min(2048 * 4 ** earlierQueues, 2 ** 15) - 1
  // Its shared receive queue admits no more connections than this.
  const connections = plan.sharesReceives ? Math.floor(device.maxSharedReceives / plan.receiveSlots) : Infinity
  return Math.min(Math.max(wanted, slots), connections * slots, device.maxCompletions)
}
