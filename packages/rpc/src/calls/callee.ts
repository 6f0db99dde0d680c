import { type Frame, protocolError, RpcError } from '@rdma-rpc/core'
import type { MethodSpec } from '../contract/method-spec.js'
import { CallQueue } from '../load/call-queue.js'
import type { Dispatcher } from '../load/dispatcher.js'
import type { CallEndpoint, CallHost } from './host.js'
import { IncomingCall } from './incoming-call.js'
import { PeerBindings } from './method-bindings.js'
import { countUndelivered, type OrphanedHandlers } from './orphaned-handlers.js'
import { Refusal } from './refusal.js'
import type { Registry } from './registry.js'
import { RunningCalls } from './running-calls.js'

/** Without a bound on handlers that outlive their calls, cancelling would get around the limit on calls. */
const maxAbandonedHandlers = 65_536
/** Roughly the heap that a waiting call takes beside its input, without streams and with them. */
const callHeapBytes = 1536
const streamHeapBytes = 6144

export interface ServingEndpoint extends CallEndpoint {
  readonly registry: Registry
  readonly dispatcher: Dispatcher
  readonly orphans: OrphanedHandlers
}

export interface CalleeHost extends CallHost {
  readonly endpoint: ServingEndpoint
  readonly settings: CallHost['settings'] & { readonly maxCallsPerConnection: number }
  /** Whether the peer has promised to open no more calls. */
  readonly peerHasDrained: boolean
}

type Limit = 'closing' | 'memory' | 'unsent' | 'calls' | 'abandoned'

/** The serving half of a connection: it admits or refuses each call. */
export class Callee {
  readonly methods: PeerBindings
  private readonly running: RunningCalls
  private readonly dispatcher: Dispatcher
  private readonly queue: CallQueue
  private readonly refusals: Partial<Record<Limit, Refusal>> = {}

  constructor(private readonly host: CalleeHost) {
    this.methods = new PeerBindings(host, host.endpoint.registry)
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

  onBatch(): void {
    this.running.onBatch()
  }

  /** A call, or with id 0 a one-way message. */
  onCall(frame: Frame): void {
    const { running } = this
    const { callId } = frame
    const method = this.methods.get(frame.methodId)
    if (method instanceof Refusal) {
      this.refuse(frame, method)
      return
    }
    const { spec } = method
    if ((spec.shape === 'oneway') !== (callId === 0)) throw mistakenKind(spec)
    if (running.calls > 0 && running.callsById.get(callId) !== undefined) throw usedTwice(callId)
    const heldBytes = frame.byteLength + (spec.streams ? streamHeapBytes : callHeapBytes)
    // A one-way message is never refused: its sender counts it as delivered.
    if (callId === 0 ? !this.host.account.makeRoom(heldBytes) : !this.admit(frame, heldBytes)) return
    const credit = callId === 0 ? running.onewayWindow.arrive(frame) : 0
    const call = new IncomingCall(running, method, callId, credit, heldBytes)
    call.arrive(frame)
    this.dispatcher.dispatch(call, this.queue, running)
  }

  /** For a call whose input the memory budget had no room for. */
  onTooLarge(frame: Frame): void {
    this.refuse(frame, this.refusalFor('memory'))
  }

  /** Frames of a call that has ended here are still on their way, so an unknown id is no fault. */
  onFrame(frame: Frame): void {
    this.running.callsById.get(frame.callId)?.onFrame(frame)
  }

  abort(callId: number, error: RpcError): void {
    this.running.callsById.get(callId)?.abort(error)
  }

  /** Returns no more credit, so that the peer soon has no one-way message on its way. */
  stopOneways(): void {
    this.running.onewayWindow.close()
  }

  /** One-way messages outlive their connection, as their sender counts them as delivered. */
  close(error: RpcError): void {
    const { callsById, listedOneways } = this.running
    this.stopOneways()
    this.methods.close()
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

  private admit(frame: Frame, heldBytes: number): boolean {
    const limit = this.limitReached(heldBytes)
    return limit === undefined || this.makeRoomOrRefuse(frame, heldBytes, limit)
  }

  private limitReached(heldBytes: number): Limit | undefined {
    const { settings, outbox, account, peerHasDrained, closedBy } = this.host
    if (closedBy !== undefined || peerHasDrained) return 'closing'
    if (!account.admits(heldBytes)) return 'memory'
    if (outbox.isOverLimit) return 'unsent'
    if (this.running.calls >= settings.maxCallsPerConnection) return 'calls'
    return this.running.abandonedHandlers >= maxAbandonedHandlers ? 'abandoned' : undefined
  }

  /** Calls that only wait for their turn must not be the reason for a refusal. Returns whether there is room now. */
  private makeRoomOrRefuse(frame: Frame, heldBytes: number, reached: Limit): boolean {
    let limit: Limit | undefined = reached
    // Starting one can close the connection.
    while (this.dispatcher.startOldest(this.queue)) {
      limit = this.limitReached(heldBytes)
      if (limit !== 'calls') break
    }
    if (limit !== undefined) this.refuse(frame, this.refusalFor(limit))
    return limit === undefined
  }

  private refusalFor(limit: Limit): Refusal {
    this.refusals[limit] ??= new Refusal(this.describe(limit))
    return this.refusals[limit]
  }

  private describe(limit: Limit): RpcError {
    const { settings, outbox, account } = this.host
    if (limit === 'closing') return new RpcError('UNAVAILABLE', 'The peer is closing, and takes no new calls.')
    if (limit === 'memory') return account.budget.exhausted()
    if (limit === 'unsent') return outbox.overLimit()
    return new RpcError(
      'RESOURCE_EXHAUSTED',
      limit === 'abandoned'
        ? 'The peer still runs too many handlers of calls that were cancelled.'
        : `The peer runs its limit of ${settings.maxCallsPerConnection} calls on this connection. Make fewer at once, or raise its maxCallsPerConnection.`,
    )
  }

  private refuse(frame: Frame, refusal: Refusal): void {
    const { callId } = frame
    const { counts } = this.host.endpoint
    const { onewayWindow } = this.running
    if (callId === 0) onewayWindow.consume(onewayWindow.arrive(frame))
    counts.calls++
    counts.end(true)
    if (counts.observer !== undefined) {
      // A peer chooses the names of unknown methods, so they share one.
      const method = this.methods.get(frame.methodId)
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
