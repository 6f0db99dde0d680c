import { type Frame, FrameFlag, FrameType, protocolError, RpcError } from '@rdma-rpc/core'
import { valueEncoding } from '../encoding/index.js'
import { noBody } from '../wire/encoded.js'
import type { CallEndpoint, CallHost } from './host.js'
import { IncomingCall } from './incoming-call.js'
import { PeerBindings, Refusal } from './method-bindings.js'
import type { OrphanedHandlers } from './orphaned-handlers.js'
import type { Registry } from './registry.js'
import { RunningCalls } from './running-calls.js'

/** Without a bound on handlers that outlive their calls, cancelling would get around the limit on calls. */
const maxAbandonedHandlers = 65_536

export interface ServingEndpoint extends CallEndpoint {
  readonly registry: Registry
  readonly orphans: OrphanedHandlers
}

export interface CalleeHost extends CallHost {
  readonly endpoint: ServingEndpoint
  readonly settings: CallHost['settings'] & { readonly maxCallsPerConnection: number }
  /** Whether the peer has promised to open no more calls. */
  readonly peerHasDrained: boolean
}

/** The serving half of a connection: it admits or refuses each call. */
export class Callee {
  readonly methods: PeerBindings
  private readonly running: RunningCalls

  constructor(private readonly host: CalleeHost) {
    this.methods = new PeerBindings(host, host.endpoint.registry)
    this.running = new RunningCalls(host)
  }

  get isServing(): boolean {
    return this.running.calls + this.running.oneways > 0
  }

  onBatch(): void {
    this.running.onBatch()
  }

  /** A call, or with id 0 a one-way message. */
  onCall(frame: Frame): void {
    const { running } = this
    const { callId } = frame
    const method = this.methods.get(frame.methodId)
    const cost = callId === 0 ? running.onewayWindow.arrive(frame) : 0
    if (method instanceof Refusal) {
      this.refuse(method, callId, cost)
      return
    }
    if ((method.spec.shape === 'oneway') !== (callId === 0)) {
      throw protocolError(`it mistook the kind of ${method.spec.name}`)
    }
    const objection = callId === 0 ? undefined : this.objectionTo(callId)
    if (objection === undefined) new IncomingCall(running, method, frame, cost).start()
    else this.refuse(new Refusal(objection), callId, cost)
  }

  /** Frames of a call that has ended here are still on their way, so an unknown id is no fault. */
  onFrame(frame: Frame): void {
    this.running.callsById.get(frame.callId)?.onFrame(frame)
  }

  /** A one-way message is not its sender's to take back, so its handler outlives a connection that the peer ended. */
  close(error: RpcError, abortsOneways: boolean): void {
    const { onewayWindow, callsById, listedOneways } = this.running
    onewayWindow.close()
    for (const call of callsById.all()) call.onConnectionLost(error)
    for (const call of [...listedOneways]) {
      if (abortsOneways) call.onConnectionLost(error)
      else this.host.endpoint.orphans.adopt(call)
    }
  }

  private objectionTo(callId: number): RpcError | undefined {
    const { settings, outbox, peerHasDrained } = this.host
    const { calls, callsById, abandonedHandlers } = this.running
    if (calls > 0 && callsById.get(callId) !== undefined) throw protocolError(`it used the call id ${callId} twice`)
    if (peerHasDrained) return new RpcError('UNAVAILABLE', 'The peer is closing, and takes no new calls.')
    if (outbox.isOverLimit) return outbox.overLimit()
    if (calls >= settings.maxCallsPerConnection) {
      return new RpcError(
        'RESOURCE_EXHAUSTED',
        `The peer runs its limit of ${settings.maxCallsPerConnection} calls on this connection. Make fewer at once, or raise its maxCallsPerConnection.`,
      )
    }
    if (abandonedHandlers < maxAbandonedHandlers) return undefined
    return new RpcError('RESOURCE_EXHAUSTED', 'The peer still runs too many handlers of calls that were cancelled.')
  }

  /** Nobody waits for a one-way message, so its refusal is logged on both ends, once for each method. */
  private refuse(refusal: Refusal, callId: number, cost: number): void {
    const { endpoint, outbox, logger, address } = this.host
    endpoint.counts.calls++
    endpoint.counts.end(true)
    if (callId === 0) {
      this.running.onewayWindow.consume(cost)
      if (refusal.wasReported) return
      refusal.wasReported = true
      logger.warn({ peer: address, err: refusal.error }, 'Dropping the one-way messages of a method.')
    }
    outbox.send(FrameType.error, FrameFlag.neverRan, 0, callId, valueEncoding, noBody, refusal.fields)
    outbox.flushSoon()
  }
}
