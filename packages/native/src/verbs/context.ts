import { type ContextHandle, verbs } from './base/bindings.js'
import { VerbsCompletionQueue } from './completion-queue.js'
import { handleOf, Lifetime, VerbsObject } from './lifetime.js'
import { attributesOf, attributesOfContexts } from './parent-context.js'
import { VerbsProtectionDomain } from './protection-domain.js'
import type { CompletionQueue, Context, Device, Port, ProtectionDomain } from './types/objects.js'
import { Verb } from './verb.js'

export class VerbsContext extends VerbsObject<ContextHandle> implements Context {
  readonly limits: Context['limits']

  constructor(readonly device: Device) {
    const verb = new Verb('ibv_open_device', `Cannot open ${device.name}`)
    const handle = verb.call(() => verbs().openDevice(device.name))
    super(new Lifetime(handle))
    const attributes = verb.call(() => verbs().queryDevice(handle))
    const { maxQueueDepth, maxCompletions, maxSharedReceives, maxRegionBytes, maxReads, atomics, windows } = attributes
    this.limits = Object.freeze({
      maxQueueDepth,
      maxCompletions,
      maxSharedReceives,
      maxRegionBytes,
      maxReads,
      atomics,
      windows,
    })
    attributesOfContexts.set(this, attributes)
  }

  get [Symbol.toStringTag](): string {
    return 'Context'
  }

  ports(): Port[] {
    const verb = new Verb('ibv_query_port', `Cannot query the ports of ${this.device.name}`)
    const handle = handleOf(this, verb)
    const { portCount } = attributesOf(this)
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
