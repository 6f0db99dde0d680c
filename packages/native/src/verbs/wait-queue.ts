import { addAbortListener } from 'node:events'
import { Queue, setImmediate } from '@rdma-rpc/core'
import { type CompletionQueueHandle, type EventChannelHandle, verbs } from './base/bindings.js'
import { type Lifetime, lifetimeOf, type VerbsObject } from './lifetime.js'
import type { Verb } from './verb.js'

export interface Source {
  /** The public object, which the watcher thus keeps from the collector for as long as somebody waits. */
  readonly owner: VerbsObject<CompletionQueueHandle | EventChannelHandle>
  /** Moves some of what the native object has into `ready`. Returns false if it had nothing. */
  fetch(): boolean
  /** Makes the next item fire the descriptor. */
  arm?(): void
  /** Whether the library itself waits for something. */
  isAwaited?(): boolean
  /** Nothing more can be fetched. */
  onFailure?(error: unknown): void
}

interface Waiter<Item> {
  resolve(item: Item): void
  reject(error: unknown): void
}

/** Hands items to the callers of `next`, in order. It watches the descriptor only while somebody waits. */
export class WaitQueue<Item> {
  readonly ready = new Queue<Item>()
  private readonly waiters = new Set<Waiter<Item>>()
  private readonly lifetime: Lifetime<CompletionQueueHandle | EventChannelHandle>
  private isWatching = false
  private idleCheck: NodeJS.Immediate | undefined = undefined

  constructor(
    private readonly verb: Verb,
    private readonly source: Source,
  ) {
    this.lifetime = lifetimeOf(source.owner)
  }

  next(options?: { signal?: AbortSignal }): Promise<Item> {
    return new Promise((resolve, reject) => {
      const signal = this.verb.signal(options)
      if (!this.lifetime.isOpen) throw this.closedError()
      const waiter = { resolve, reject }
      this.waiters.add(signal === undefined ? waiter : this.abortable(waiter, signal))
      this.serve()
    })
  }

  /** Settles all that can be, and sees to it that the rest is woken. */
  serve(): void {
    if (!this.lifetime.isOpen) return
    try {
      if (this.fetchWhileAwaited() && this.source.arm !== undefined) {
        this.source.arm()
        // For what came before the arming.
        this.fetchWhileAwaited()
      }
      if (this.isAwaited()) this.watch()
    } catch (thrown) {
      this.fail(this.verb.explain(thrown))
    }
    this.unwatchWhenIdle()
  }

  /** For once the native object has closed. */
  close(): void {
    this.ready.takeAll()
    if (this.isAwaited()) this.fail(this.closedError())
  }

  private isAwaited(): boolean {
    return this.waiters.size > 0 || this.source.isAwaited?.() === true
  }

  /** Returns whether somebody still waits once the source is empty. */
  private fetchWhileAwaited(): boolean {
    for (this.deliver(); this.isAwaited(); this.deliver()) if (!this.source.fetch()) return true
    return false
  }

  private deliver(): void {
    for (const waiter of this.waiters) {
      if (this.ready.length === 0) return
      this.waiters.delete(waiter)
      waiter.resolve(this.ready.shift() as Item)
    }
  }

  private watch(): void {
    if (this.isWatching) return
    verbs().watch(this.lifetime.handle, () => this.serve(), true)
    this.isWatching = true
  }

  // Not at once: a loop asks for its next item right away, and watching afresh costs several system calls.
  private unwatchWhenIdle(): void {
    if (!this.isWatching || this.isAwaited()) return
    this.idleCheck ??= setImmediate(() => {
      this.idleCheck = undefined
      if (this.isAwaited()) return
      this.isWatching = false
      verbs().unwatch(this.lifetime.handle)
    })
  }

  private abortable({ resolve, reject }: Waiter<Item>, signal: AbortSignal): Waiter<Item> {
    // Unlike a plain listener, this one cannot be stopped by another of the signal's.
    const listening = addAbortListener(signal, () => {
      this.waiters.delete(waiter)
      reject(signal.reason)
      this.unwatchWhenIdle()
    })
    const waiter: Waiter<Item> = {
      resolve(item) {
        listening[Symbol.dispose]()
        resolve(item)
      },
      reject(error) {
        listening[Symbol.dispose]()
        reject(error)
      },
    }
    return waiter
  }

  private fail(error: unknown): void {
    for (const waiter of this.waiters) waiter.reject(error)
    this.waiters.clear()
    this.source.onFailure?.(error)
  }

  private closedError(): Error {
    return this.verb.error('EBADF', `the ${this.source.owner[Symbol.toStringTag]} is closed`)
  }
}
