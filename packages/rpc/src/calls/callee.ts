import { protocolError, RpcError } from '@rdma-rpc/core'
import type { MethodSpec } from '../contract/method-spec.js'
import { CallQueue } from '../load/call-queue.js'
import type { Dispatcher } from '../load/dispatcher.js'
import type { ReceivedOptions, ReceivedPayload } from '../messages/received.js'
import { IncomingCall } from './incoming-call.js'
import type { ServedMethod } from './method-bindings.js'
import { countUndelivered } from './orphaned-handlers.js'
import { Refusal } from './refusal.js'
import { type RunningCall, RunningCalls, type ServingHost } from './running-calls.js'

/** Without a bound on handlers that outlive their calls, cancelling would get around the limit on calls. */
const maxAbandonedHandlers = 65_536
/** Roughly the heap that a waiting call takes beside its input, without streams and with them. */
const callHeapBytes = 1536
const streamHeapBytes = 6144

export interface CalleeHost extends ServingHost {
  readonly settings: ServingHost['settings'] & { readonly maxCallsPerConnection: number }
  /** Whether the peer has promised to open no more calls. */
  readonly peerHasDrained: boolean
}

type Limit = 'closing' | 'memory' | 'unsent' | 'calls' | 'abandoned'

/** The serving half of a connection: it admits or refuses each call. */
export class Callee {
  private readonly running: RunningCalls
  private readonly dispatcher: Dispatcher
  private readonly queue: CallQueue
  private readonly refusals: Partial<Record<Limit, Refusal>> = {}

  constructor(private readonly host: CalleeHost) {
    this.running = new RunningCalls(host)
    this.dispatcher = host.endpoint.dispatcher
    this.queue = new CallQueue(this.dispatcher)
  }

  get isServing(): boolean {
    return this.running.calls + this.running.oneways > 0
  }

  get hasReceivedOneways(): boolean {
    return this.running.hasReceivedOneways
  }

  /** The calls that arrive until the next of these share one reading of the clock. */
  onBatch(): void {
    this.running.onBatch()
  }

  /** A call, or with id 0 a one-way message. */
  onCall(method: ServedMethod | Refusal, callId: number, input: ReceivedPayload, options?: ReceivedOptions): void {
    const { running } = this
    const optionBytes = options === undefined ? 0 : options.byteLength
    if (method instanceof Refusal) {
      if (callId === 0) running.onewayWindow.consume(running.onewayWindow.arrive(input, optionBytes))
      this.refuse(method, callId, method)
      return
    }
    const { spec } = method
    if ((spec.shape === 'oneway') !== (callId === 0)) throw mistakenKind(spec)
    if (running.calls > 0 && running.callsById.get(callId) !== undefined) throw usedTwice(callId)
    const heldBytes = input.byteLength + optionBytes + (spec.streams ? streamHeapBytes : callHeapBytes)
    // A one-way message is never refused: its sender counts it as delivered.
    if (callId === 0 ? !this.host.account.makeRoom(heldBytes) : !this.admit(method, callId, heldBytes)) return
    const credit = callId === 0 ? running.onewayWindow.arrive(input, optionBytes) : 0
    const call = new IncomingCall(running, method, callId, credit, heldBytes)
    call.arrive(input, options)
    this.dispatcher.dispatch(call, this.queue, running)
  }

  /** For a call whose input the memory budget had no room for. */
  onTooLarge(method: ServedMethod | Refusal, callId: number): void {
    this.refuse(method, callId, this.refusalFor('memory'))
  }

  /** Undefined for a call that has ended. */
  find(callId: number): RunningCall | undefined {
    return this.running.callsById.get(callId)
  }

  /** Returns no more credit, so that the peer soon has no one-way message on its way. */
  stopOneways(): void {
    this.running.onewayWindow.close()
  }

  /** One-way messages outlive their connection, as their sender counts them as delivered. */
  close(error: RpcError): void {
    const { callsById, listedOneways } = this.running
    this.stopOneways()
    for (const call of callsById.all()) call.onConnectionLost(error)
    for (const call of listedOneways ?? []) this.host.endpoint.orphans.adopt(call)
  }

  /** Frees the memory of a closed connection's one-way messages. Returns how many never reached their handler. */
  discardOneways(error: RpcError): number {
    const calls = [...(this.running.listedOneways ?? [])]
    const undelivered = countUndelivered(calls)
    for (const call of calls) call.onConnectionLost(error)
    return undelivered
  }

  private admit(method: ServedMethod, callId: number, heldBytes: number): boolean {
    const limit = this.limitReached(heldBytes)
    return limit === undefined || this.makeRoomOrRefuse(method, callId, heldBytes, limit)
  }

  private limitReached(heldBytes: number): Limit | undefined {
    const { settings, sender, account, peerHasDrained, closedBy } = this.host
    if (closedBy !== undefined || peerHasDrained) return 'closing'
    if (!account.admits(heldBytes)) return 'memory'
    if (sender.isOverLimit) return 'unsent'
    if (this.running.calls >= settings.maxCallsPerConnection) return 'calls'
    return this.running.abandonedHandlers >= maxAbandonedHandlers ? 'abandoned' : undefined
  }

  /** Calls that only wait for their turn must not be the reason for a refusal. Returns whether there is room now. */
  private makeRoomOrRefuse(method: ServedMethod, callId: number, heldBytes: number, reached: Limit): boolean {
    let limit: Limit | undefined = reached
    // Starting one can close the connection.
    while (this.dispatcher.startOldest(this.queue)) {
      limit = this.limitReached(heldBytes)
      if (limit !== 'calls') break
    }
    if (limit !== undefined) this.refuse(method, callId, this.refusalFor(limit))
    return limit === undefined
  }

  private refusalFor(limit: Limit): Refusal {
    this.refusals[limit] ??= new Refusal(this.describe(limit))
    return this.refusals[limit]
  }

  private describe(limit: Limit): RpcError {
    const { settings, sender, account } = this.host
    if (limit === 'closing') return new RpcError('UNAVAILABLE', 'The peer is closing, and takes no new calls.')
    if (limit === 'memory') return account.budget.exhausted()
    if (limit === 'unsent') return sender.overLimit()
    return new RpcError(
      'RESOURCE_EXHAUSTED',
      limit === 'abandoned'
        ? 'The peer still runs too many handlers of calls that were cancelled.'
        : `The peer runs its limit of ${settings.maxCallsPerConnection} calls on this connection. Make fewer at once, or raise its maxCallsPerConnection.`,
    )
  }

  private refuse(method: ServedMethod | Refusal, callId: number, refusal: Refusal): void {
    const { counts } = this.host.endpoint
    counts.calls++
    counts.end(true)
    if (counts.observer !== undefined) {
      // A peer chooses the names of unknown methods, so they share one.
      counts.observer.onServed(
        method instanceof Refusal ? '(unknown)' : method.spec.name,
        refusal.error.code,
        undefined,
      )
    }
    refusal.send(this.host, callId)
  }
}

function mistakenKind({ name }: MethodSpec): RpcError {
  return protocolError(`it mistook the kind of ${name}`)
}

function usedTwice(callId: number): RpcError {
  return protocolError(`it used the call id ${callId} twice`)
}
