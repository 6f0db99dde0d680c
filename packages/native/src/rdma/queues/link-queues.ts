import { messageOf, type PollMode, type RdmaSettings, RpcError, setImmediate } from '@rdma-rpc/core'
import { type DomainHandle, type IdHandle, type NativeQueuePair, verbs } from '../../verbs/base/bindings.js'
import { OpenDevice } from '../../verbs/base/open-device.js'
import type { FlowQueues } from '../flow/batch-flow.js'
import { spareReceives } from '../flow/batch-format.js'
import { createBufferPool } from '../memory/registration.js'
import { withLockedMemory } from '../optional-pins.js'
import type { Greeting } from '../setup/private-data.js'
import { Allowance } from './allowance.js'
import type { BufferPool } from './buffer-pool.js'
import type { CompletionTarget } from './completion-dispatcher.js'
import { DeviceQueues } from './device-queues.js'
import { type Plan, planQueues } from './plan.js'
import { Poster, postedWords } from './poster.js'
import type { GroupMember, QueueGroup } from './queue-group.js'
import { ReceiveQueue } from './receive-queue.js'

/** With its headers, an inline SEND of this size is four cache lines. Beyond that, the card's own fetch costs less. */
const wantedInlineBytes = 220
/** More READs at once gain nothing, and a responder reserves resources for each. */
const wantedReadDepth = 16

/** A connection's queue pair and domain, and its part of the queues and buffers that it shares. */
export class LinkQueues implements GroupMember {
  readonly device: OpenDevice
  readonly plan: Plan
  readonly maxMessageBytes: number
  readonly initiatorDepth: number
  readonly responderResources: number
  readonly domain: DomainHandle
  readonly sendPool: BufferPool
  readonly receives: ReceiveQueue
  readonly sendAllowance: Allowance
  readonly receiveAllowance: Allowance
  /** Both are set by `createQueuePair`. */
  queuePair!: NativeQueuePair
  poster!: Poster
  onFailure: (why: string) => void = () => {}
  recall: () => void = () => {}

  private readonly deviceQueues: DeviceQueues
  private readonly group: QueueGroup
  /** Beside the allowances' loans. */
  private readonly reservations: [pool: BufferPool, count: number][] = []
  private stopListening: (() => void) | undefined = undefined
  private isFreed = false

  /** The locked memory of a further path is optional. Call `free` in the end. */
  static async create(id: IdHandle, settings: RdmaSettings, poll: PollMode, isOptional: boolean): Promise<LinkQueues> {
    // A card pins a new group's queues too.
    const queues = await pin(isOptional, () => new LinkQueues(id, settings, poll, isOptional))
    try {
      await queues.reserve(queues.plan.guaranteedSendBuffers, queues.plan.guaranteedCredits + spareReceives)
      await queues.createQueuePair()
      return queues
    } catch (thrown) {
      queues.free()
      throw thrown
    }
  }

  private constructor(
    private readonly id: IdHandle,
    private readonly settings: RdmaSettings,
    poll: PollMode,
    readonly isOptional: boolean,
  ) {
    const device = OpenDevice.of(id)
    // A further path sends only notices, and so has no use for the buffers that `queueDepth` guarantees.
    const plan = planQueues(
      isOptional ? { ...settings, queueDepth: undefined } : settings,
      device.attributes,
      device.canShareDomain,
    )
    const shared = DeviceQueues.of(device)
    this.device = device
    this.plan = plan
    this.deviceQueues = shared
    this.maxMessageBytes = device.maxMessageBytes(verbs().queryId(id).device?.portNumber)
    this.initiatorDepth = Math.min(wantedReadDepth, device.attributes.maxReads)
    this.responderResources = Math.min(wantedReadDepth, device.attributes.maxServedReads)
    this.group = shared.groupFor(plan, poll)
    this.group.join(this)
    try {
      this.domain = plan.sharesDomain ? device.sharedDomain : verbs().createProtectionDomain(device.context)
    } catch (thrown) {
      this.group.leave(this)
      throw thrown
    }
    this.sendPool = plan.sharesDomain
      ? shared.joinPool(plan.slotBytes)
      : createBufferPool(device, this.domain, plan.slotBytes)
    this.receives = this.group.shared?.receives ?? new ReceiveQueue(this.sendPool, plan.receiveSlots, false)
    this.sendAllowance = new Allowance(this.sendPool, shared.sendLender, plan.guaranteedSendBuffers, plan.depth)
    this.receiveAllowance = new Allowance(this.receives.pool, shared.receiveLender, plan.guaranteedCredits, plan.depth)
  }

  /**
   * How often the peer tries again when it finds no receive. Credits make that impossible, so it is a bug and should be
   * loud, except in a shared queue, which another peer may have emptied. 7 means for ever.
   */
  get rnrRetryCount(): number {
    return this.receives.isShared ? 7 : 0
  }

  get greeting(): Greeting {
    const { plan, device, responderResources } = this
    const atomicDepth = device.attributes.atomics ? responderResources : 0
    return { queueDepth: plan.depth, firstCredits: plan.guaranteedCredits, bufferBytes: plan.bufferBytes, atomicDepth }
  }

  get forFlow(): FlowQueues {
    const { plan, poster, receives, receiveAllowance } = this
    const { inlineBytes } = this.queuePair
    const sends = { depth: plan.depth, inlineBytes, poster, pool: this.sendPool, allowance: this.sendAllowance }
    return { bufferBytes: plan.bufferBytes, sends, receives, receiveAllowance }
  }

  /** Of the buffers that are reserved for this connection. */
  get pinnedBytes(): number {
    const reserved = this.reservations.reduce((sum, [, count]) => sum + count, 0)
    return (reserved + this.sendAllowance.loan + this.receiveAllowance.loan) * this.plan.slotBytes
  }

  /** For as long as the connection lasts. */
  async reserve(sendBuffers: number, receiveBuffers: number): Promise<void> {
    if (!this.receives.isShared) return this.reserveIn(this.sendPool, sendBuffers + receiveBuffers)
    await this.reserveIn(this.sendPool, sendBuffers)
    await this.reserveIn(this.receives.pool, receiveBuffers)
  }

  private async createQueuePair(): Promise<void> {
    const { id, domain, plan, group } = this
    const { handle: completions } = group.completions
    const receives = group.shared?.handle ?? plan.receiveSlots
    this.queuePair = await pin(this.isOptional, () =>
      verbs().createQueuePairInBackground(
        id,
        domain,
        completions,
        completions,
        plan.sendSlots,
        receives,
        wantedInlineBytes,
      ),
    )
    const { handle, serial } = this.queuePair
    this.poster = new Poster(verbs().createPoster(handle, postedWords), this.receives)
    this.stopListening = this.device.onFailure([serial], (why) => this.onFailure(why))
    if (this.settings.ackTimeoutExponent !== undefined) verbs().setAckTimeout(id, this.settings.ackTimeoutExponent)
  }

  reportTo(target: CompletionTarget): void {
    this.group.completions.targets.set(this.queuePair.serial, target)
  }

  postReceives(): boolean {
    if (this.stopListening === undefined) return false
    try {
      this.poster.postReceives()
      return true
    } catch (thrown) {
      setImmediate(() => this.onFailure(`a receive could not be posted (${messageOf(thrown)})`))
      return false
    }
  }

  /**
   * Its target is told of all that had completed. After this the device touches no memory for this connection, nor
   * for its peer. Safe to repeat.
   */
  destroyQueuePair(): void {
    if (this.stopListening === undefined) return
    this.stopListening()
    this.stopListening = undefined
    const { completions } = this.group
    // Its windows are its children, and close first.
    verbs().close(this.queuePair.handle)
    completions.drain()
    completions.targets.delete(this.queuePair.serial)
  }

  /** Call it once the connection has withdrawn its promises of receives. */
  refillSharedReceives(): void {
    this.group.refill()
  }

  /** Call it once the connection has given back the buffers that it took. Safe to repeat. */
  free(): void {
    if (this.isFreed) return
    this.isFreed = true
    this.destroyQueuePair()
    if (!this.receives.isShared) this.receives.clear()
    this.sendAllowance.close()
    this.receiveAllowance.close()
    for (const [pool, count] of this.reservations.splice(0)) pool.release(count)
    this.group.leave(this)
    if (this.plan.sharesDomain) {
      this.deviceQueues.leavePool(this.sendPool)
    } else {
      this.sendPool.close()
      verbs().close(this.domain)
    }
  }

  private async reserveIn(pool: BufferPool, count: number): Promise<void> {
    await pin(this.isOptional, () => pool.reserve(count))
    if (!this.isFreed) return void this.reservations.push([pool, count])
    pool.release(count)
    throw new RpcError('UNAVAILABLE', 'The connection was closed.')
  }
}

function pin<T>(isOptional: boolean, step: () => T | Promise<T>): T | Promise<T> {
  return isOptional ? step() : withLockedMemory(step)
}
