import { type Frame, FrameType, IdTable, protocolError, type RpcError } from '@rdma-rpc/core'
import { SendWindow } from '../streams/send-window.js'
import { Fields, readError } from '../wire/fields.js'
import type { CallHost } from './host.js'
import { OwnBindings } from './method-bindings.js'

/** A call that waits for frames from its handler. */
export interface OpenCall {
  readonly id: number
  /** For a call that has just ended with DEADLINE_EXCEEDED: whether that shows its server to be slow or stuck. */
  readonly blamesServerForTimeout: boolean
  onFrame(frame: Frame): void
  onConnectionLost(error: RpcError): void
  abort(error: RpcError): void
}

/** The calling half of a connection. */
export class Caller {
  readonly calls = new IdTable<OpenCall>(1)
  readonly methods: OwnBindings
  /** Set by a balancer. */
  onCallEnded: ((call: OpenCall, error: RpcError | undefined) => void) | undefined = undefined
  private onewayWindow: SendWindow | undefined = undefined

  constructor(
    readonly host: CallHost,
    /** The lowest bit of this end's call ids. */
    private readonly sideBit: number,
  ) {
    this.methods = new OwnBindings(host)
  }

  /** All one-way messages share one window, which opens as their handlers finish. */
  get oneways(): SendWindow {
    this.onewayWindow ??= new SendWindow(this.host, FrameType.oneway, 0)
    return this.onewayWindow
  }

  /** How many one-way messages have left. */
  get sentOneways(): number {
    return this.onewayWindow?.sentItems ?? 0
  }

  /** Fails the one-way messages that have not left, and all later ones. */
  stopOneways(error: RpcError): void {
    this.oneways.close(error)
  }

  nextId(): number {
    return this.calls.nextId() | this.sideBit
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
      const { logger, address } = this.host
      const err = readError(Fields.takePrefix(frame))
      logger.warn({ peer: address, err }, 'The peer drops the one-way messages of a method.')
    } else throw protocolError(`a frame of type ${frame.type} has no call id`)
  }

  remove(call: OpenCall, error: RpcError | undefined): void {
    if (!this.calls.delete(call.id)) return
    this.host.noteProgress()
    this.onCallEnded?.(call, error)
  }

  close(error: RpcError): void {
    this.onewayWindow?.close(error)
    for (const call of this.calls.all()) call.onConnectionLost(error)
  }
}
