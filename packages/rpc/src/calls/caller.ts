import { IdTable, type RpcError } from '@rdma-rpc/core'
import type { Metadata } from '../api/calls.js'
import type { MethodSpec } from '../contract/method-spec.js'
import type { ReceivedFailure, ReceivedPayload, StreamReceiver } from '../messages/received.js'
import { SendWindow } from '../streams/send-window.js'
import type { CallerHost } from './host.js'
import { OwnBindings } from './method-bindings.js'

/** A call that waits for messages from its handler. */
export interface OpenCall {
  readonly id: number
  /** For a call that has just ended with DEADLINE_EXCEEDED: whether that shows its server to be slow or stuck. */
  readonly blamesServerForTimeout: boolean
  readonly spec: MethodSpec
  readonly streams: StreamReceiver | undefined
  onReplyMetadata(metadata: Metadata): void
  onReply(output: ReceivedPayload): void
  onFailure(failure: ReceivedFailure): void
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
    readonly host: CallerHost,
    /** The lowest bit of this end's call ids. */
    private readonly sideBit: number,
  ) {
    this.methods = new OwnBindings(host)
  }

  /** All one-way messages share one window, which opens as their handlers finish. */
  get oneways(): SendWindow {
    this.onewayWindow ??= new SendWindow(this.host, 0)
    return this.onewayWindow
  }

  /** How many one-way messages have left. */
  get sentOneways(): number {
    return this.onewayWindow?.sentItems ?? 0
  }

  nextId(): number {
    return this.calls.nextId() | this.sideBit
  }

  onOnewaysDropped(err: RpcError): void {
    const { logger, address } = this.host
    logger.warn({ peer: address, err }, 'The peer drops the one-way messages of a method.')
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
