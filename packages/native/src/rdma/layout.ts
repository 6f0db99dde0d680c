import { formatBytes, type RdmaSettings, RpcError } from '@rdma-rpc/core'
import type { DeviceAttributes } from '../verbs/base/bindings.js'

export const batchHeaderBytes = 4
export const pageBytes = 4096
/** Receive buffers that no credit stands for: two for batches that only return credit, and one for the goodbye. */
const spareReceives = 3
/** Slots of the send queue for one-sided operations, binds and invalidations. */
const wantedWorkSlots = 32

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
  const slotBytes = Math.ceil((batchHeaderBytes + bufferBytes) / 64) * 64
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
