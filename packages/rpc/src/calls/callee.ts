import { type Frame, FrameFlag, FrameType, IdTable, protocolError, Queue, RpcError } from '@rdma-rpc/core'
import type { Signature } from '../contract/method-spec.js'
import { callsAreObserved } from '../endpoints/diagnostics.js'
import type { Session } from '../session/session.js'
import { ReceiveWindow } from '../streams/receive-window.js'
import { Fields } from '../wire/fields.js'
import { encodeFailure } from './failure.js'
import { IncomingCall } from './incoming-call.js'
import { Invocation } from './invocation.js'
import type { Served } from './registry.js'

interface Binding {
  readonly signature: Signature
  /** Looked up at each call until it is found, as its service may be added later. */
  served: Served | undefined
  wasReported: boolean
}

const maxBindingBytes = 16 * 1024 * 1024
/** Handlers that run on after their call was cancelled. Without a bound, cancelling would get around the limit on calls. */
const maxAbandonedHandlers = 65_536

/** The serving half of a connection. */
export class Callee {
  activeCalls = 0
  activeOneways = 0
  abandonedHandlers = 0
  /** The calls that outlast the turn in which they arrived. */
  readonly calls = new IdTable<IncomingCall>(1)
  readonly oneways = new Set<IncomingCall>()
  readonly onewayWindow: ReceiveWindow
  private readonly bindings: Binding[] = []
  private bindingBytes = 0
  /** Calls whose handlers wait for an earlier call's validation. */
  private readonly arrivals = new Queue<Invocation>()

  constructor(private readonly session: Session) {
    this.onewayWindow = new ReceiveWindow(session, 0)
  }

  onBind(frame: Frame): void {
    if (frame.methodId !== this.bindings.length) throw protocolError('it bound a method id out of order')
    this.bindingBytes += frame.length
    if (this.bindingBytes > maxBindingBytes) throw protocolError('the names of its methods are too long')
    const fields = Fields.of(frame)
    const signature = {
      name: fields.text('name'),
      shape: fields.text('shape'),
      input: fields.text('input'),
      output: fields.text('output'),
    }
    this.bindings.push({ signature, served: undefined, wasReported: false })
  }

  /** A call, or with id 0 a one-way message. */
  onCall(frame: Frame): void {
    const { callId } = frame
    const binding = this.bindings[frame.methodId]
    if (binding === undefined) throw protocolError(`it called the method id ${frame.methodId} without binding it`)
    const cost = callId === 0 ? this.onewayWindow.arrive(frame.length) : 0
    const served = binding.served ?? this.resolve(binding)
    if (served instanceof RpcError) {
      this.refuse(served, callId, binding, cost)
      return
    }
    if ((served.spec.shape === 'oneway') !== (callId === 0))
      throw protocolError(`it mistook the kind of ${served.spec.name}`)
    if (callId !== 0 && !this.admits(callId)) {
      this.refuse(this.refusal(), callId, binding, cost)
      return
    }
    this.session.tally.calls++
    const call = new IncomingCall(this.session, served.spec, callId, cost)
    if (served.isPlain && frame.flags === 0 && this.arrivals.length === 0 && !callsAreObserved()) {
      call.runPlain(served, frame)
    } else {
      this.arrivals.push(new Invocation(call, served, frame))
      this.startArrivals()
    }
  }

  /** Frames of a call that has ended here are still on their way, so an unknown id is no fault. */
  onFrame(frame: Frame): void {
    this.calls.get(frame.callId)?.onFrame(frame)
  }

  startArrivals(): void {
    while (this.arrivals.peek()?.canStart) this.arrivals.shift()?.start()
  }

  /** A one-way message is not its sender's to take back, so its handler outlives a connection that the peer ended. */
  close(error: RpcError, abortsOneways: boolean): void {
    this.onewayWindow.close()
    for (const call of this.calls.all()) call.onConnectionLost(error)
    for (const call of [...this.oneways]) {
      if (abortsOneways) call.onConnectionLost(error)
      else this.session.endpoint.stragglers.adopt(call)
    }
  }

  private admits(callId: number): boolean {
    if (this.calls.size > 0 && this.calls.get(callId) !== undefined)
      throw protocolError(`it used the call id ${callId} twice`)
    const { settings, outbox, peerHasDrained } = this.session
    return (
      this.activeCalls < settings.maxCallsPerConnection &&
      this.abandonedHandlers < maxAbandonedHandlers &&
      !outbox.isOverLimit &&
      !peerHasDrained
    )
  }

  private refusal(): RpcError {
    const { settings, outbox, peerHasDrained } = this.session
    if (peerHasDrained) return new RpcError('UNAVAILABLE', 'The peer is closing, and takes no new calls.')
    if (outbox.isOverLimit) return outbox.overLimit()
    return new RpcError(
      'RESOURCE_EXHAUSTED',
      this.activeCalls < settings.maxCallsPerConnection
        ? 'The peer still runs too many handlers of calls that were cancelled.'
        : `The peer runs its limit of ${settings.maxCallsPerConnection} calls on this connection. Make fewer at once, or raise its maxCallsPerConnection.`,
    )
  }

  private resolve(binding: Binding): Served | RpcError {
    const served = this.session.endpoint.registry.resolve(binding.signature)
    if (!(served instanceof RpcError)) binding.served = served
    return served
  }

  /** Nobody waits for a one-way message, so its refusal is logged on both ends, once for each method. */
  private refuse(error: RpcError, callId: number, binding: Binding, cost: number): void {
    const { session } = this
    session.tally.calls++
    session.tally.end(true)
    if (callId === 0) {
      this.onewayWindow.consume(cost)
      if (binding.wasReported) return
      binding.wasReported = true
      session.logger.warn({ peer: session.address, err: error }, 'Dropping the one-way messages of a method.')
    }
    session.outbox.post(FrameType.error, callId, encodeFailure(error, undefined, session), FrameFlag.neverRan)
  }
}
