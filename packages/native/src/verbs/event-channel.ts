import { type EventChannelHandle, verbs } from './base/bindings.js'
import { ChannelIds } from './channel-ids.js'
import { noteEvent, VerbsCmId } from './cm-id.js'
import { handleOf, Lifetime, lifetimeOf, VerbsObject } from './lifetime.js'
import type { CmEvent, CmId, EventChannel } from './types/connections.js'
import { Verb } from './verb.js'
import { WaitQueue } from './wait-queue.js'

const creating = new Verb('rdma_create_event_channel', 'Cannot create an event channel')
const creatingId = new Verb('rdma_create_id', 'Cannot create an id')
const waiting = new Verb('rdma_get_cm_event', 'Cannot wait for an event')

/** Opens the connection manager. Where there is no RDMA, the error says what is missing. */
export function createEventChannel(): EventChannel {
  return new VerbsEventChannel()
}

export class VerbsEventChannel extends VerbsObject<EventChannelHandle> implements EventChannel {
  readonly #ids = new ChannelIds<VerbsCmId>()
  readonly #waitQueue: WaitQueue<CmEvent>

  constructor() {
    super(new Lifetime(creating.call(() => verbs().createEventChannel())))
    this.#waitQueue = new WaitQueue(waiting, { owner: this, fetch: () => this.#fetch() })
    this.onClose(() => this.#waitQueue.close())
  }

  get [Symbol.toStringTag](): string {
    return 'EventChannel'
  }

  createId(): CmId {
    const handle = handleOf(this, creatingId)
    const native = creatingId.call(() => verbs().createId(handle))
    return new VerbsCmId(this, this.#ids, native)
  }

  next(options?: { signal?: AbortSignal }): Promise<CmEvent> {
    return this.#waitQueue.next(options)
  }

  async *[Symbol.asyncIterator](): AsyncIterator<CmEvent> {
    const lifetime = lifetimeOf(this)
    while (lifetime.isOpen) {
      let event: CmEvent
      try {
        event = await this.next()
      } catch (error) {
        if (lifetime.isOpen) throw error
        return
      }
      yield event
    }
  }

  // One at a time, and only for a waiter: the rest stays with the kernel, whose backlog bounds it.
  #fetch(): boolean {
    const event = verbs().takeCmEvent(lifetimeOf(this).handle)
    if (event === undefined) return false
    const { type, status, privateData, request, serial } = event
    const id = request === undefined ? this.#ids.find(serial) : new VerbsCmId(this, this.#ids, request)
    if (id === undefined) return true
    noteEvent(id, event)
    this.#waitQueue.ready.push({ type, status, id, privateData })
    return true
  }
}
