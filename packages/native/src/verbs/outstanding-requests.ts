import { type CompletionQueueHandle, type NativeCompletion, statusName, verbs } from './base/bindings.js'
import { lifetimeOf, type VerbsObject } from './lifetime.js'
import type { Completion, QueuePair } from './types/objects.js'
import { Verb } from './verb.js'
import { type Source, WaitQueue } from './wait-queue.js'

const waiting = new Verb('ibv_poll_cq', 'Cannot wait for a completion')

/** It keeps its queue pair and its region from the collector. */
export type Posted = { readonly queuePair: object; readonly region: object } & (
  | { readonly operation: Completion['operation']; readonly id: number; onDone(): void }
  | { readonly operation: 'bind'; settle(status: string): void; fail(error: unknown): void }
)

/** The receives of a shared queue, any of which may complete on this completion queue. */
export interface SharedReceives {
  readonly depth: number
  /** Forgets a receive that has completed, and returns the id that it was posted with. */
  take(ticket: number): number | undefined
}

let lastTicket = 0

/** Unique among all queues, since shared receives complete among the requests of any. */
export function newTicket(): number {
  return ++lastTicket
}

/** The requests that will complete on one queue, by the tickets that the addon knows them by. */
export class OutstandingRequests implements Source {
  readonly waitQueue: WaitQueue<Completion>
  private readonly posted = new Map<number, Posted>()
  private readonly ticketsByQueuePair = new WeakMap<object, Set<number>>()
  /** For each shared queue whose receives complete here, its queue pairs by their serials. */
  private readonly sharers = new Map<SharedReceives, Map<number, QueuePair>>()
  private binds = 0

  constructor(
    readonly owner: VerbsObject<CompletionQueueHandle>,
    private readonly entries: number,
  ) {
    this.waitQueue = new WaitQueue(waiting, this)
  }

  /** Throws ENOMEM unless there is room for one more completion, because an overrun ruins the queue. */
  nextTicket(verb: Verb): number {
    this.checkRoom(verb, 1)
    return newTicket()
  }

  /** Throws ENOMEM unless all of that queue's receives can complete here. */
  checkRoomFor(verb: Verb, receives: SharedReceives): void {
    if (!this.sharers.has(receives)) this.checkRoom(verb, receives.depth)
  }

  addSharer(serial: number, queuePair: QueuePair, receives: SharedReceives): void {
    this.sharers.set(receives, (this.sharers.get(receives) ?? new Map()).set(serial, queuePair))
  }

  add(ticket: number, request: Posted): void {
    const { queuePair } = request
    this.posted.set(ticket, request)
    this.ticketsByQueuePair.set(queuePair, (this.ticketsByQueuePair.get(queuePair) ?? new Set<number>()).add(ticket))
    if (request.operation !== 'bind') return
    this.binds++
    this.waitQueue.serve()
  }

  fetch(): boolean {
    const polled = verbs().pollCompletions(lifetimeOf(this.owner).handle)
    for (const completion of polled) {
      if (!this.complete(completion.id, statusName(completion.status), completion.byteLength))
        this.completeShared(completion)
    }
    return polled.length > 0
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
      this.remove(ticket, request)
      request.fail(error)
    }
  }

  /** After a queue pair is destroyed: what it had completed is handed out, and its other requests are flushed. */
  flush(queuePair: object, serial: number): void {
    try {
      if (lifetimeOf(this.owner).isOpen) this.fetchAll()
    } catch {
      // The device is gone, so the requests count as flushed.
    }
    for (const ticket of this.ticketsByQueuePair.get(queuePair) ?? []) this.complete(ticket, 'WR_FLUSH_ERR', 0)
    for (const [receives, queuePairs] of this.sharers) {
      if (queuePairs.delete(serial) && queuePairs.size === 0) this.sharers.delete(receives)
    }
    this.waitQueue.serve()
  }

  private checkRoom(verb: Verb, wanted: number): void {
    let taken = this.posted.size + this.waitQueue.ready.length
    for (const { depth } of this.sharers.keys()) taken += depth
    if (taken + wanted <= this.entries) return
    const why =
      wanted === 1
        ? `all ${this.entries} entries of the completion queue are spoken for`
        : `the completion queue has no room for ${wanted} shared receives among its ${this.entries} entries`
    throw verb.error('ENOMEM', why, 'Take completions first, or create a larger queue')
  }

  private remove(ticket: number, { queuePair, operation }: Posted): void {
    this.posted.delete(ticket)
    this.ticketsByQueuePair.get(queuePair)?.delete(ticket)
    if (operation === 'bind') this.binds--
  }

  /** Returns false for a ticket that is not one of this queue's. */
  private complete(ticket: number, status: string, byteLength: number): boolean {
    const request = this.posted.get(ticket)
    if (request === undefined) return false
    this.remove(ticket, request)
    if (request.operation === 'bind') request.settle(status)
    else {
      request.onDone()
      this.waitQueue.ready.push({ id: request.id, status, operation: request.operation, byteLength })
    }
    return true
  }

  private completeShared({ id: ticket, status, byteLength, queuePair: serial }: NativeCompletion): void {
    for (const [receives, queuePairs] of this.sharers) {
      const queuePair = queuePairs.get(serial)
      const id = queuePair && receives.take(ticket)
      if (queuePair === undefined || id === undefined) continue
      this.waitQueue.ready.push({ id, status: statusName(status), operation: 'receive', byteLength, queuePair })
    }
  }
}
