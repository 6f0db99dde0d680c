import type { PollMode } from '@rdma-rpc/core'
import { type SharedReceiveQueueHandle, verbs } from '../../verbs/base/bindings.js'
import type { OpenDevice } from '../../verbs/base/open-device.js'
import { createBufferPool } from '../memory/registration.js'
import { CompletionDispatcher } from './completion-dispatcher.js'
import type { Plan } from './plan.js'
import { ReceiveQueue } from './receive-queue.js'

export interface GroupMember {
  readonly plan: Plan
  onFailure(why: string): void
  /** Has the peer use up its posted receives. */
  recall(): void
  /** Posts what its receive queue is short of. Returns false if it has no queue pair to do so through. */
  postReceives(): boolean
}

/** Lost buffers stay pinned until their queue closes, so one that has lost this many takes no more connections. */
const mostLostReceives = 64

/**
 * A completion queue and, if they share receives, a shared receive queue, with the connections that use them. It admits
 * no more than can have all their requests complete at once, as they do after an error, and closes with the last.
 */
export class QueueGroup {
  readonly completions: CompletionDispatcher
  readonly shared: { readonly handle: SharedReceiveQueueHandle; readonly receives: ReceiveQueue } | undefined =
    undefined
  private readonly members = new Set<GroupMember>()
  private readonly stopListening: () => void
  /** Of the completion queue, beside those for the shared receives. */
  private freeEntries: number
  private freeReceiveSlots = 0
  private hasFailed = false

  /** It has room for a connection of that plan, if `entries` is enough for its slots. */
  constructor(device: OpenDevice, entries: number, poll: PollMode, plan: Plan) {
    const fail = (why: string): void => this.fail(why)
    this.completions = new CompletionDispatcher(device, entries, poll, fail)
    const serials = [verbs().serialOf(this.completions.handle)]
    if (plan.sharesReceives) {
      const share = Math.floor((entries * plan.receiveSlots) / (plan.receiveSlots + plan.sendSlots))
      const depth = Math.min(share, device.attributes.maxSharedReceives)
      try {
        const handle = verbs().createSharedReceiveQueue(device.sharedDomain, depth)
        const pool = createBufferPool(device, device.sharedDomain, plan.slotBytes)
        pool.onBuffersWanted = () => {
          for (const member of this.members) member.recall()
        }
        this.shared = { handle, receives: new ReceiveQueue(pool, depth, true) }
        serials.push(verbs().serialOf(handle))
      } catch (thrown) {
        verbs().close(this.completions.handle)
        throw thrown
      }
      this.freeReceiveSlots = depth
    }
    this.freeEntries = entries - this.freeReceiveSlots
    this.stopListening = device.onFailure(serials, fail)
  }

  get isEmpty(): boolean {
    return this.members.size === 0
  }

  hasRoomFor(plan: Plan): boolean {
    if (this.hasFailed || this.entriesFor(plan) > this.freeEntries) return false
    const receives = this.shared?.receives
    return (
      receives === undefined ||
      (receives.lost < mostLostReceives && plan.receiveSlots + receives.missing <= this.freeReceiveSlots)
    )
  }

  join(member: GroupMember): void {
    this.members.add(member)
    this.count(member.plan, -1)
  }

  /** Call it once the member's queue pair is destroyed, and its buffers are back. */
  leave(member: GroupMember): void {
    this.members.delete(member)
    this.count(member.plan, 1)
    if (!this.isEmpty) return
    this.stopListening()
    verbs().close(this.completions.handle)
    if (this.shared === undefined) return
    verbs().close(this.shared.handle)
    this.shared.receives.pool.close()
  }

  /** After a peer that ignored its credits, the others' SENDs may all be waiting for a receive. */
  refill(): void {
    if (this.shared === undefined || this.shared.receives.shortfall <= 0) return
    for (const member of this.members) if (member.postReceives()) return
  }

  private entriesFor({ sendSlots, receiveSlots }: Plan): number {
    return this.shared === undefined ? sendSlots + receiveSlots : sendSlots
  }

  private count(plan: Plan, sign: 1 | -1): void {
    this.freeEntries += sign * this.entriesFor(plan)
    if (this.shared !== undefined) this.freeReceiveSlots += sign * plan.receiveSlots
  }

  private fail(why: string): void {
    this.hasFailed = true
    for (const member of [...this.members]) member.onFailure(why)
    // A member may stay a while, and the poller would report the failure all that time.
    verbs().close(this.completions.handle)
  }
}
