import { addAbortListener } from 'node:events'
import { type ContextHandle, type SharedReceiveQueueHandle, verbs } from './base/bindings.js'
import { handleOf, type VerbsObject } from './lifetime.js'
import { Verb } from './verb.js'

const waiting = new Verb('ibv_modify_srq', 'Cannot wait for the limit')

/** The SRQ_LIMIT_REACHED events of one shared receive queue. */
export class LimitEvents {
  /** Its own, since each context gets a copy of every asynchronous event of the device. */
  private context: ContextHandle | undefined = undefined
  private failWaiter: ((error: unknown) => void) | undefined = undefined

  constructor(
    private readonly queue: VerbsObject<SharedReceiveQueueHandle>,
    private readonly deviceName: string,
    private readonly depth: number,
  ) {}

  async next(limit: number, options?: { signal?: AbortSignal }): Promise<void> {
    const signal = waiting.signal(options)
    const handle = handleOf(this.queue, waiting)
    waiting.integer('limit', limit, 1, this.depth)
    if (this.failWaiter !== undefined) throw waiting.error('EBUSY', 'a queue has one limit, and another call awaits it')
    this.context ??= waiting.call(() => verbs().openDevice(this.deviceName))
    const { context } = this
    const listening = signal && addAbortListener(signal, () => this.failWaiter?.(signal.reason))
    try {
      await new Promise<void>((resolve, reject) => {
        this.failWaiter = reject
        waiting.call(() => {
          verbs().watch(context, () => this.takeEvents(context, handle) && resolve(), true)
          // That of a wait that was aborted is not this one's.
          this.takeEvents(context, handle)
          verbs().setReceiveLimit(handle, limit)
        })
      })
    } finally {
      this.failWaiter = undefined
      listening?.[Symbol.dispose]()
      verbs().unwatch(context)
    }
  }

  /** For once the queue has closed. */
  close(): void {
    this.failWaiter?.(waiting.error('EBADF', 'the SharedReceiveQueue is closed'))
    if (this.context !== undefined) verbs().close(this.context)
  }

  /** Returns whether the limit was reached. */
  private takeEvents(context: ContextHandle, queue: SharedReceiveQueueHandle): boolean {
    const serial = verbs().serialOf(queue)
    let isReached = false
    for (const { type, subject } of verbs().takeAsyncEvents(context)) {
      if (type === 'SRQ_LIMIT_REACHED' && subject === serial) isReached = true
      else if (type === 'DEVICE_FATAL' || (type === 'SRQ_ERR' && subject === serial)) {
        this.failWaiter?.(waiting.error('EIO', `the device reported ${type}`, 'Create a new queue'))
      }
    }
    return isReached
  }
}
