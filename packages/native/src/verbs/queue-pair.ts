import { formatBytes, type OptionNames } from '@rdma-rpc/core'
import { type IdHandle, Operation, type QueuePairHandle, verbs } from './base/bindings.js'
import { bindWindow } from './bind-window.js'
import { requestsOf, VerbsCompletionQueue } from './completion-queue.js'
import { handleOf, Lifetime, VerbsObject } from './lifetime.js'
import { pinnedSpanOf } from './memory-region.js'
import { VerbsProtectionDomain } from './protection-domain.js'
import { receivesOf, VerbsSharedReceiveQueue } from './shared-receive-queue.js'
import { SpansInUse } from './spans-in-use.js'
import type { CmId } from './types/connections.js'
import type { Completion, MemoryAccess, MemoryRegion, QueuePair, RemoteAddress, WorkRequest } from './types/objects.js'
import { Verb } from './verb.js'
import { checkId, checkOperand, checkPart, checkRemote, checkRight, diagnoseFullQueue } from './work-request.js'

export type QueuePairOptions = Parameters<CmId['createQueuePair']>[0]

const optionNames: OptionNames<QueuePairOptions> = {
  protectionDomain: true,
  sendCompletions: true,
  receiveCompletions: true,
  sendDepth: true,
  receiveDepth: true,
  sharedReceiveQueue: true,
}

/** What the id knows of the queue pair's connection. */
export interface Connection {
  /** Keeps the id from the collector. */
  readonly id: VerbsObject<IdHandle>
  readonly maxMessageBytes: number
  isReady: boolean
  initiatorDepth: number
}

const posting: Record<Completion['operation'], Verb> = {
  receive: new Verb('ibv_post_recv', 'Cannot post a receive'),
  send: new Verb('ibv_post_send', 'Cannot post a send'),
  read: new Verb('ibv_post_send', 'Cannot post a read'),
  write: new Verb('ibv_post_send', 'Cannot post a write'),
  fetchAdd: new Verb('ibv_post_send', 'Cannot post a fetch-and-add'),
  compareSwap: new Verb('ibv_post_send', 'Cannot post a compare-and-swap'),
}
const binding = new Verb('ibv_post_send', 'Cannot bind a window')

/** Sends and writes up to this size travel in the request, which spares the card a fetch. */
const inlineBytes = 64

export class VerbsQueuePair extends VerbsObject<QueuePairHandle> implements QueuePair {
  readonly number: number
  readonly protectionDomain: VerbsProtectionDomain
  readonly sendCompletions: VerbsCompletionQueue
  readonly receiveCompletions: VerbsCompletionQueue
  readonly sharedReceiveQueue: VerbsSharedReceiveQueue | undefined
  readonly #connection: Connection
  readonly #spans: SpansInUse

  constructor(verb: Verb, connection: Connection, options: QueuePairOptions) {
    const { protectionDomain: domain, sendDepth } = verb.options(options, optionNames)
    if (!(domain instanceof VerbsProtectionDomain)) {
      throw verb.error('EINVAL', 'protectionDomain must be a ProtectionDomain', 'Create one with id.verbs')
    }
    const sends = checkQueue(verb, 'sendCompletions', options.sendCompletions)
    const receives = checkQueue(verb, 'receiveCompletions', options.receiveCompletions)
    verb.integer('sendDepth', sendDepth, 0, domain.context.limits.maxQueueDepth)
    const shared = checkSharedQueue(verb, options)
    const receiveQueue = shared
      ? handleOf(shared, verb)
      : verb.integer('receiveDepth', options.receiveDepth, 0, domain.context.limits.maxQueueDepth)
    if (shared) requestsOf(receives).checkRoomFor(verb, receivesOf(shared))
    const { id } = connection
    const handles = [
      handleOf(id, verb),
      handleOf(domain, verb),
      handleOf(sends, verb),
      handleOf(receives, verb),
    ] as const
    const native = verb.call(() => verbs().createQueuePair(...handles, sendDepth, receiveQueue, inlineBytes))
    const spans = new SpansInUse()
    super(new Lifetime(native.handle, spans.clear.bind(spans)))
    this.#spans = spans
    this.number = native.number
    this.protectionDomain = domain
    this.sendCompletions = sends
    this.receiveCompletions = receives
    this.sharedReceiveQueue = shared
    this.#connection = connection
    if (shared) requestsOf(receives).addSharer(native.serial, this, receivesOf(shared))
    const queues = [...new Set([sends, receives])].map(requestsOf)
    this.onClose(() => {
      for (const queue of queues) queue.flush(this, native.serial)
    })
  }

  get [Symbol.toStringTag](): string {
    return 'QueuePair'
  }

  postReceive(request: WorkRequest): void {
    if (this.sharedReceiveQueue !== undefined) {
      throw posting.receive.error('EINVAL', 'the queue pair has a shared receive queue', 'Post to that')
    }
    this.#post('receive', request)
  }

  postSend(request: WorkRequest): void {
    this.#post('send', request)
  }

  postRead(request: WorkRequest, from: RemoteAddress): void {
    this.#post('read', request, checkRemote(posting.read, from))
  }

  postWrite(request: WorkRequest, to: RemoteAddress): void {
    this.#post('write', request, checkRemote(posting.write, to))
  }

  postFetchAdd(request: WorkRequest, at: RemoteAddress, add: bigint): void {
    const verb = posting.fetchAdd
    this.#post('fetchAdd', request, this.#checkAtomic(verb, at), checkOperand(verb, 'add', add))
  }

  postCompareSwap(request: WorkRequest, at: RemoteAddress, expected: bigint, next: bigint): void {
    const verb = posting.compareSwap
    const operands = [checkOperand(verb, 'expected', expected), checkOperand(verb, 'next', next)] as const
    this.#post('compareSwap', request, this.#checkAtomic(verb, at), ...operands)
  }

  async bindWindow(part: Omit<WorkRequest, 'id'>, access: MemoryAccess): Promise<MemoryRegion> {
    handleOf(this, binding)
    this.#checkConnected(binding)
    return bindWindow(binding, this, checkPart(binding, part, this.protectionDomain), access)
  }

  #post(
    operation: Completion['operation'],
    request: WorkRequest,
    remote?: RemoteAddress,
    operand?: bigint,
    swap?: bigint,
  ): void {
    const verb = posting[operation]
    const handle = handleOf(this, verb)
    const isAtomic = operand !== undefined
    const part = checkPart(verb, request, this.protectionDomain, isAtomic ? 8 : undefined)
    const id = checkId(verb, request)
    if (operation !== 'send' && operation !== 'write') checkRight(verb, part, 'localWrite')
    if (operation !== 'receive') this.#checkConnected(verb)
    const { maxMessageBytes, initiatorDepth } = this.#connection
    if ((isAtomic || operation === 'read') && initiatorDepth === 0) {
      throw verb.error('EINVAL', 'the connection has an initiatorDepth of 0', 'Allow at least 1 at both ends')
    }
    if (operation !== 'receive' && part.length > maxMessageBytes) {
      throw verb.error('EMSGSIZE', `the port moves at most ${formatBytes(maxMessageBytes)} at once`, 'Post it in parts')
    }
    const requests = requestsOf(operation === 'receive' ? this.receiveCompletions : this.sendCompletions)
    const ticket = requests.nextTicket(verb)
    // A receive may be longer than any message, but a scatter entry may not.
    const length = Math.min(part.length, maxMessageBytes)
    try {
      const code = Operation[operation]
      verbs().post(handle, code, ticket, part.handle, part.offset, length, remote?.addr, remote?.rkey, operand, swap)
    } catch (thrown) {
      throw verb.explain(thrown, diagnoseFullQueue)
    }
    const span = pinnedSpanOf(part.region)
    this.#spans.add(span)
    requests.add(ticket, {
      queuePair: this,
      region: part.region,
      operation,
      id,
      onDone: () => this.#spans.remove(span),
    })
  }

  // Providers do not check: the request would stay in the ring, to fail or to run at some later time.
  #checkConnected(verb: Verb): void {
    if (this.#connection.isReady) return
    throw verb.error('ENOTCONN', 'the queue pair is not connected', 'Wait for the ESTABLISHED event')
  }

  #checkAtomic(verb: Verb, at: RemoteAddress): RemoteAddress {
    const { device, limits } = this.protectionDomain.context
    if (!limits.atomics) throw verb.error('ENOTSUP', `${device.name} has no atomics`, 'Check context.limits.atomics')
    const remote = checkRemote(verb, at)
    if (remote.addr % 8n === 0n) return remote
    throw verb.error('EINVAL', `the address 0x${remote.addr.toString(16)} is not a multiple of 8`)
  }
}

function checkSharedQueue(
  verb: Verb,
  { sharedReceiveQueue: queue, receiveDepth }: QueuePairOptions,
): VerbsSharedReceiveQueue | undefined {
  if (queue === undefined) return undefined
  if (!(queue instanceof VerbsSharedReceiveQueue)) {
    const remedy = 'Create one with protectionDomain.createSharedReceiveQueue()'
    throw verb.error('EINVAL', 'sharedReceiveQueue must be a SharedReceiveQueue', remedy)
  }
  if (receiveDepth === undefined || receiveDepth === 0) return queue
  throw verb.error(
    'EINVAL',
    'a queue pair with a shared receive queue has no receives of its own',
    'Leave receiveDepth out',
  )
}

function checkQueue(verb: Verb, name: string, queue: unknown): VerbsCompletionQueue {
  if (queue instanceof VerbsCompletionQueue) return queue
  throw verb.error('EINVAL', `${name} must be a CompletionQueue`, 'Create one with id.verbs')
}
