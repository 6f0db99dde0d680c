import { type CompletionQueueHandle, statusName, verbs } from './base/bindings.js'
import { lifetimeOf, type VerbsObject } from './lifetime.js'
import type { Completion } from './types/objects.js'
import { Verb } from './verb.js'
import { type Source, WaitQueue } from './wait-queue.js'

const waiting = new Verb('ibv_poll_cq', 'Cannot wait for a completion')

/** It keeps its queue pair and its region from the collector. */
export type Posted = { readonly queuePair: object; readonly region: object } & (
  | { readonly operation: Completion['operation']; readonly id: number; onDone(): void }
  | { readonly operation: 'bind'; settle(status: string): void; fail(error: unknown): void }
)

/** The requests that will complete on one queue, by the tickets that the addon knows them by. */
export class OutstandingRequests implements Source {
  readonly waitQueue: WaitQueue<Completion>
  private readonly posted = new Map<number, Posted>()
  private lastTicket = 0
  private binds = 0

  constructor(
    readonly owner: VerbsObject<CompletionQueueHandle>,
    private readonly entries: number,
  ) {
    this.waitQueue = new WaitQueue(waiting, this)
  }

  /** Throws ENOMEM unless there is room for one more completion, because an overrun ruins the queue. */
  nextTicket(verb: Verb): number {
    if (this.posted.size + this.waitQueue.ready.length < this.entries) return ++this.lastTicket
    const why = `all ${this.entries} entries of the completion queue are spoken for`
    throw verb.error('ENOMEM', why, 'Take completions first, or create a larger queue')
  }

  add(ticket: number, request: Posted): void {
    this.posted.set(ticket, request)
    if (request.operation !== 'bind') return
    this.binds++
    this.waitQueue.serve()
  }

  fetch(): boolean {
    const batch = verbs().pollCompletions(lifetimeOf(this.owner).handle)
    for (const { id, status, byteLength } of batch) this.complete(id, statusName(status), byteLength)
    return batch.length > 0
  }

  fetchAll(): void {
    while (this.fetch());
  }

  arm(): void {
    verbs().armCompletions(lifetimeOf(this.owner).handle)
  }

  isAwaited(): boolean {
    return this.binds > 0
  }

  onFailure(error: unknown): void {
    for (const [ticket, request] of this.posted) {
      if (request.operation !== 'bind') continue
      this.posted.delete(ticket)
      this.binds--
      request.fail(error)
    }
  }

  /** Before a queue pair is destroyed, which on a card discards its completions. */
  rescue(): void {
    try {
      this.fetchAll()
    } catch {
      // The device is gone, so the requests count as flushed.
    }
  }

  /** After a queue pair is destroyed. */
  flush(queuePair: object): void {
    for (const [ticket, request] of this.posted) {
      if (request.queuePair === queuePair) this.complete(ticket, 'WR_FLUSH_ERR', 0)
    }
    this.waitQueue.serve()
  }

  private complete(ticket: number, status: string, byteLength: number): void {
    const request = this.posted.get(ticket)
    if (request === undefined) return
    this.posted.delete(ticket)
    if (request.operation === 'bind') {
      this.binds--
      request.settle(status)
    } else {
      request.onDone()
      this.waitQueue.ready.push({ id: request.id, status, operation: request.operation, byteLength })
    }
  }
}
