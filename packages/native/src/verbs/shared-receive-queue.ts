import { type DomainHandle, Operation, type SharedReceiveQueueHandle, verbs } from './base/bindings.js'
import { handleOf, Lifetime, VerbsObject } from './lifetime.js'
import { LimitEvents } from './limit-events.js'
import { pinnedSpanOf, type StandardRegion } from './memory-region.js'
import { newTicket, type SharedReceives } from './outstanding-requests.js'
import { SpansInUse } from './spans-in-use.js'
import type { ProtectionDomain, SharedReceiveQueue, WorkRequest } from './types/objects.js'
import { Verb } from './verb.js'
import { checkId, checkPart, checkRight, diagnoseFullQueue } from './work-request.js'

const posting = new Verb('ibv_post_srq_recv', 'Cannot post a receive')
/** No message is longer, and on some cards no scatter entry may be. */
const maxReceiveBytes = 2 ** 31 - 1

/** The receives that have not completed. They keep their regions from the collector. */
class PostedReceives implements SharedReceives {
  private readonly byTicket = new Map<number, { id: number; region: StandardRegion }>()

  constructor(
    readonly depth: number,
    private readonly spans: SpansInUse,
  ) {}

  add(ticket: number, id: number, region: StandardRegion): void {
    this.spans.add(pinnedSpanOf(region))
    this.byTicket.set(ticket, { id, region })
  }

  take(ticket: number): number | undefined {
    const receive = this.byTicket.get(ticket)
    if (receive === undefined) return undefined
    this.byTicket.delete(ticket)
    this.spans.remove(pinnedSpanOf(receive.region))
    return receive.id
  }
}

export let receivesOf: (queue: VerbsSharedReceiveQueue) => SharedReceives

export class VerbsSharedReceiveQueue extends VerbsObject<SharedReceiveQueueHandle> implements SharedReceiveQueue {
  readonly #receives: PostedReceives
  readonly #limitEvents: LimitEvents

  constructor(
    readonly protectionDomain: ProtectionDomain & VerbsObject<DomainHandle>,
    readonly depth: number,
  ) {
    const { device, limits } = protectionDomain.context
    const verb = new Verb('ibv_create_srq', `Cannot create a shared receive queue on ${device.name}`)
    if (!limits.maxSharedReceives)
      throw verb.error('ENOTSUP', 'the device has none', 'Give each queue pair a receiveDepth')
    verb.integer('depth', depth, 1, limits.maxSharedReceives)
    const domain = handleOf(protectionDomain, verb)
    const handle = verb.call(() => verbs().createSharedReceiveQueue(domain, depth))
    const spans = new SpansInUse()
    super(new Lifetime(handle, spans.clear.bind(spans)))
    this.#receives = new PostedReceives(depth, spans)
    this.#limitEvents = new LimitEvents(this, device.name, depth)
    this.onClose(() => this.#limitEvents.close())
  }

  static {
    receivesOf = (queue) => queue.#receives
  }

  get [Symbol.toStringTag](): string {
    return 'SharedReceiveQueue'
  }

  postReceive(request: WorkRequest): void {
    const handle = handleOf(this, posting)
    const part = checkPart(posting, request, this.protectionDomain)
    const id = checkId(posting, request)
    checkRight(posting, part, 'localWrite')
    const ticket = newTicket()
    const length = Math.min(part.length, maxReceiveBytes)
    posting.call(
      () => verbs().post(handle, Operation.receive, ticket, part.handle, part.offset, length),
      diagnoseFullQueue,
    )
    this.#receives.add(ticket, id, part.region)
  }

  limitReached(limit: number, options?: { signal?: AbortSignal }): Promise<void> {
    return this.#limitEvents.next(limit, options)
  }
}
