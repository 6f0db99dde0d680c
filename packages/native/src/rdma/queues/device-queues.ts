import type { PollMode } from '@rdma-rpc/core'
import type { OpenDevice } from '../../verbs/base/open-device.js'
import { createBufferPool } from '../memory/registration.js'
import { Lender } from './allowance.js'
import type { BufferPool } from './buffer-pool.js'
import { type Plan, planCompletionEntries } from './plan.js'
import { QueueGroup } from './queue-group.js'

const byDevice = new WeakMap<OpenDevice, DeviceQueues>()

/** What the connections of one device and thread share. Each part closes with its last user. */
export class DeviceQueues {
  readonly receiveLender = new Lender()
  readonly sendLender = new Lender()
  private readonly groupsByKind = new Map<string, QueueGroup[]>()
  private readonly poolsBySlotBytes = new Map<number, { pool: BufferPool; users: number }>()

  static of(device: OpenDevice): DeviceQueues {
    const queues = byDevice.get(device) ?? new DeviceQueues(device)
    byDevice.set(device, queues)
    return queues
  }

  private constructor(private readonly device: OpenDevice) {}

  /** The caller joins it at once. */
  groupFor(plan: Plan, poll: PollMode): QueueGroup {
    const kind = `${poll} ${plan.sharesReceives ? plan.slotBytes : 'own'}`
    const groups = this.groupsByKind.get(kind)?.filter((group) => !group.isEmpty) ?? []
    this.groupsByKind.set(kind, groups)
    const roomy = groups.find((group) => group.hasRoomFor(plan))
    if (roomy !== undefined) return roomy
    const entries = planCompletionEntries(plan, this.device.attributes, groups.length)
    const group = new QueueGroup(this.device, entries, poll, plan)
    groups.push(group)
    return group
  }

  /** Of the shared domain: all its send buffers, and the receive buffers that are in no shared queue. */
  joinPool(slotBytes: number): BufferPool {
    const { device } = this
    const shared = this.poolsBySlotBytes.get(slotBytes) ?? {
      pool: createBufferPool(device, device.sharedDomain, slotBytes),
      users: 0,
    }
    this.poolsBySlotBytes.set(slotBytes, shared)
    shared.users++
    return shared.pool
  }

  leavePool({ slotBytes }: BufferPool): void {
    const shared = this.poolsBySlotBytes.get(slotBytes)
    if (shared === undefined || --shared.users > 0) return
    this.poolsBySlotBytes.delete(slotBytes)
    shared.pool.close()
  }
}
