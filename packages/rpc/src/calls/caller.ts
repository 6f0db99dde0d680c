import { type Frame, FrameType, protocolError, RpcError } from '@rdma-rpc/core'
import type { MethodSpec } from '../contract/method-spec.js'
import type { Session } from '../session/session.js'
import { SendWindow } from '../streams/send-window.js'
import { encodeFields, Fields } from '../wire/fields.js'
import { CallTable } from './call-table.js'
import { readError } from './failure.js'

/** A call that waits for frames from its handler. */
export interface OpenCall {
  readonly id: number
  onFrame(frame: Frame): void
  onConnectionLost(error: RpcError): void
}

const maxMethodIds = 2 ** 16

/** The calling half of a connection. */
export class Caller {
  readonly calls: CallTable<OpenCall>
  private readonly methodIds = new Map<string, number>()
  private lastSpec: MethodSpec | undefined
  private lastMethodId = 0
  private onewayWindow: SendWindow | undefined

  constructor(private readonly session: Session) {
    this.calls = new CallTable(session.sideBit)
  }

  /** All one-way messages share one window, which opens as their handlers finish. */
  get oneways(): SendWindow {
    this.onewayWindow ??= new SendWindow(this.session, FrameType.oneway, 0)
    return this.onewayWindow
  }

  /** The first use of a method binds its name and encodings to the id. */
  methodIdOf(spec: MethodSpec): number {
    if (spec !== this.lastSpec) {
      this.lastMethodId = this.methodIds.get(spec.signatureKey) ?? this.bind(spec)
      this.lastSpec = spec
    }
    return this.lastMethodId
  }

  /** Frames of a call that has ended here are still on their way, so an unknown id is no fault. */
  onFrame(frame: Frame): void {
    this.calls.get(frame.callId)?.onFrame(frame)
  }

  /** What the peer says about one-way messages, which have no call id. */
  onOnewayFrame(frame: Frame): void {
    if (frame.type === FrameType.credit) {
      this.oneways.onCredit(frame)
    } else if (frame.type === FrameType.error) {
      const { session } = this
      const err = readError(Fields.takePrefix(frame))
      session.logger.warn({ peer: session.address, err }, 'The peer drops the one-way messages of a method.')
    } else throw protocolError(`a frame of type ${frame.type} has no call id`)
  }

  remove(call: OpenCall): void {
    if (this.calls.remove(call)) this.session.noteProgress()
  }

  close(error: RpcError): void {
    this.onewayWindow?.close(error)
    for (const call of this.calls.all()) call.onConnectionLost(error)
  }

  private bind(spec: MethodSpec): number {
    const id = this.methodIds.size
    if (id === maxMethodIds) {
      throw new RpcError('RESOURCE_EXHAUSTED', `One connection can call at most ${maxMethodIds} different methods.`)
    }
    this.session.outbox.post(FrameType.bind, 0, encodeFields(spec.signature), 0, id)
    this.methodIds.set(spec.signatureKey, id)
    return id
  }
}

export function connectionLost(spec: MethodSpec, cause: RpcError): RpcError {
  return new RpcError(
    cause.code === 'CANCELLED' ? 'CANCELLED' : 'UNAVAILABLE',
    `The call ${spec.name} lost its connection. ${cause.message}`,
    { cause },
  )
}

export function unexpectedFrame(frame: Frame, spec: MethodSpec): RpcError {
  return protocolError(`a frame of type ${frame.type} does not fit a call of ${spec.name}`)
}
