import { type ContextHandle, type DeviceAttributes, verbs } from '../rdma/bindings.js'
import { VerbsCompletionQueue } from './completion-queue.js'
import { handleOf, Lifetime, VerbsObject } from './lifetime.js'
import { VerbsProtectionDomain } from './protection-domain.js'
import type { Context, Device, Port } from './types/devices.js'
import type { ProtectionDomain } from './types/memory.js'
import type { CompletionQueue } from './types/queues.js'
import { Verb } from './verb.js'

export let attributesOf: (context: VerbsContext) => DeviceAttributes

export class VerbsContext extends VerbsObject<ContextHandle> implements Context {
  readonly limits: Context['limits']
  readonly #attributes: DeviceAttributes

  constructor(readonly device: Device) {
    const verb = new Verb('ibv_open_device', `Cannot open ${device.name}`)
    const handle = verb.call(() => verbs().openDevice(device.name))
    super(new Lifetime(handle))
    const attributes = verb.call(() => verbs().queryDevice(handle))
    const { maxQueueDepth, maxCompletions, maxRegionBytes, maxReads, atomics, windows } = attributes
    this.limits = Object.freeze({ maxQueueDepth, maxCompletions, maxRegionBytes, maxReads, atomics, windows })
    this.#attributes = attributes
  }

  static {
    attributesOf = (context) => context.#attributes
  }

  get [Symbol.toStringTag](): string {
    return 'Context'
  }

  ports(): Port[] {
    const verb = new Verb('ibv_query_port', `Cannot query the ports of ${this.device.name}`)
    const handle = handleOf(this, verb)
    const { portCount } = this.#attributes
    return verb.call(() => Array.from({ length: portCount }, (_, index) => describePort(handle, index + 1)))
  }

  createProtectionDomain(): ProtectionDomain {
    return new VerbsProtectionDomain(this)
  }

  createCompletionQueue(entries: number): CompletionQueue {
    return new VerbsCompletionQueue(this, entries)
  }
}

function describePort(context: ContextHandle, number: number): Port {
  const { state, protocol, mtu, gidTableLength } = verbs().queryPort(context, number)
  const table = Array.from({ length: gidTableLength }, (_, index) => verbs().queryGid(context, number, index))
  return { number, state, protocol, mtu, gids: table.filter((gid) => gid !== undefined) }
}
