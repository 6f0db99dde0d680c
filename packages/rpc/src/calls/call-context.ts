import { type InspectOptions, inspect } from 'node:util'
import {
  type CancelListener,
  type Cancellation,
  followCancellation,
  keepOutOfLogs,
  type RpcError,
} from '@rdma-rpc/core'
import type { CallInfo, Metadata } from '../api/calls.js'
import type { MethodSpec } from '../contract/method-spec.js'

/** What a call has only once somebody asks for it. */
export class CallExtras {
  metadata: Metadata | undefined
  replyMetadata: Metadata | undefined
  cancellation: Cancellation | undefined
  cancelledBy: RpcError | undefined
  controller: AbortController | undefined
  followers: Set<CancelListener> | undefined
}
keepOutOfLogs(CallExtras)

/** The part of `CallInfo` that both sides share. */
export abstract class CallContext {
  // Declared and assigned, not defined as fields: a field initializer shared by subclasses is much slower.
  declare readonly spec: MethodSpec
  declare protected extras: CallExtras | undefined

  constructor(spec: MethodSpec) {
    this.spec = spec
    this.extras = undefined
  }

  abstract readonly side: CallInfo['side']
  abstract readonly peer: CallInfo['peer']

  get method(): string {
    return this.spec.name
  }

  get metadata(): Metadata {
    this.extra.metadata ??= {}
    return this.extra.metadata
  }

  get replyMetadata(): Metadata {
    this.extra.replyMetadata ??= {}
    return this.extra.replyMetadata
  }

  get signal(): AbortSignal {
    const { extra } = this
    if (extra.controller === undefined) {
      extra.controller = new AbortController()
      if (extra.cancelledBy !== undefined) extra.controller.abort(extra.cancelledBy)
    }
    return extra.controller.signal
  }

  get remainingMs(): number {
    return this.extras?.cancellation?.remainingMs ?? Infinity
  }

  [followCancellation](listener: CancelListener): RpcError | (() => void) {
    const { extra } = this
    if (extra.cancelledBy !== undefined) return extra.cancelledBy
    extra.followers ??= new Set()
    extra.followers.add(listener)
    return () => extra.followers?.delete(listener)
  }

  /** Without the metadata, which can hold credentials. */
  toJSON(): object {
    return { method: this.method, side: this.side, peer: this.peer?.address }
  }

  [inspect.custom](_depth: number, options: InspectOptions): string {
    return `Call ${inspect(this.toJSON(), options)}`
  }

  protected get extra(): CallExtras {
    this.extras ??= new CallExtras()
    return this.extras
  }

  /** Tells the call's children and its signal. */
  protected announceCancellation(error: RpcError): void {
    const { extra } = this
    if (extra.cancelledBy !== undefined) return
    extra.cancelledBy = error
    for (const follower of extra.followers ?? []) follower(error)
    extra.followers = undefined
    extra.controller?.abort(error)
  }
}
