import type { PollMode, RdmaSettings } from '@rdma-rpc/core'
import {
  type BatchPump,
  type CompletionQueueHandle,
  type IdHandle,
  type QueuePairHandle,
  verbs,
} from '../verbs/base/bindings.js'
import { maxMessageBytesOf } from '../verbs/base/open-device.js'
import type { Buffers } from './buffers.js'

/** What fits a 256-byte request on mlx5. Beyond that, copying costs more than the card's own fetch. */
const wantedInlineBytes = 220
/** More READs at once gain nothing, and a responder reserves resources for each. */
const wantedReadDepth = 16
export const recordWords = 4

/** A connection's queue pair and completion queue, with its receives posted. */
export class Queues {
  readonly maxMessageBytes: number
  readonly initiatorDepth: number
  readonly responderResources: number
  /** An error completes unsignalled requests too, so every slot of both queues has its entry. */
  readonly completionEntries: number
  readonly queuePair: QueuePairHandle
  readonly pump: BatchPump
  /** The pump's latest batch of completions. */
  readonly records = new Uint32Array(32 * recordWords)
  onRecords: (count: number) => void = () => {}
  onFailure: (why: string) => void = () => {}
  private readonly completions: CompletionQueueHandle
  private readonly stopListening: () => void

  constructor(id: IdHandle, { device, domain, region, layout }: Buffers, settings: RdmaSettings, poll: PollMode) {
    const native = verbs()
    const { context, attributes } = device
    const { receiveSlots, slotBytes } = layout
    const sendSlots = layout.depth + layout.workSlots
    this.maxMessageBytes = maxMessageBytesOf(context, native.queryId(id).device?.portNumber)
    this.initiatorDepth = Math.min(wantedReadDepth, attributes.maxReads)
    this.responderResources = Math.min(wantedReadDepth, attributes.maxServedReads)
    this.completionEntries = sendSlots + receiveSlots
    const { handle: queue, serial } = native.createCompletionQueue(context, this.completionEntries)
    this.completions = queue
    try {
      const pair = native.createQueuePair(id, domain, queue, queue, sendSlots, receiveSlots, wantedInlineBytes)
      this.queuePair = pair.handle
      const onRecords = (count: number): void => this.onRecords(count)
      this.pump = native.createBatchPump(
        pair.handle,
        queue,
        region.handle,
        slotBytes,
        receiveSlots,
        poll,
        this.records,
        onRecords,
      )
      if (settings.ackTimeoutExponent !== undefined) native.setAckTimeout(id, settings.ackTimeoutExponent)
      this.stopListening = device.onFailure([pair.serial, serial], (why) => this.onFailure(why))
    } catch (thrown) {
      native.close(queue)
      throw thrown
    }
  }

  /** After this the device touches no memory for this connection, nor for its peer. */
  destroy(): void {
    this.stopListening()
    // The queue pair, its windows and the pump are its children, and close first.
    verbs().close(this.completions)
  }
}
