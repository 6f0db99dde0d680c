import { type CompletionQueueHandle, verbs } from './base/bindings.js'
import { handleOf, Lifetime, VerbsObject } from './lifetime.js'
import { OutstandingRequests } from './outstanding-requests.js'
import type { ParentContext } from './parent-context.js'
import type { Completion, CompletionQueue } from './types/objects.js'
import { Verb } from './verb.js'

const polling = new Verb('ibv_poll_cq', 'Cannot poll for completions')

export let requestsOf: (queue: VerbsCompletionQueue) => OutstandingRequests

export class VerbsCompletionQueue extends VerbsObject<CompletionQueueHandle> implements CompletionQueue {
  readonly #requests: OutstandingRequests

  constructor(
    readonly context: ParentContext,
    entries: number,
  ) {
    const verb = new Verb('ibv_create_cq', `Cannot create a completion queue on ${context.device.name}`)
    verb.integer('entries', entries, 1, context.limits.maxCompletions)
    const parent = handleOf(context, verb)
    const native = verb.call(() => verbs().createCompletionQueue(parent, entries))
    super(new Lifetime(native.handle))
    this.#requests = new OutstandingRequests(this, native.entries)
    this.onClose(() => this.#requests.waitQueue.close())
  }

  static {
    requestsOf = (queue) => queue.#requests
  }

  get [Symbol.toStringTag](): string {
    return 'CompletionQueue'
  }

  poll(): Completion[] {
    handleOf(this, polling)
    const { waitQueue } = this.#requests
    try {
      this.#requests.fetchAll()
    } catch (thrown) {
      // The failure lasts, so the next call reports it.
      if (waitQueue.ready.length === 0) throw polling.explain(thrown)
    }
    // Those who wait asked first.
    waitQueue.serve()
    return waitQueue.ready.takeAll()
  }

  next(options?: { signal?: AbortSignal }): Promise<Completion> {
    return this.#requests.waitQueue.next(options)
  }
}
