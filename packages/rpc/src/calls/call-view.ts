import { type InspectOptions, inspect } from 'node:util'
import {
  type Block,
  type Code,
  type Follower,
  type Following,
  followCancellation,
  msUntil,
  type PoolIntake,
  RpcError,
} from '@rdma-rpc/core'
import type { Call, CallInfo, Metadata, MiddlewareCall } from '../api/calls.js'
import type { Peer } from '../api/peer.js'
import { declareError, type Errors } from '../contract/contract.js'
import { keepBlock } from '../memory/incoming-spans.js'
import type { CallRecord } from './call-record.js'

export interface ViewedCall extends CallRecord {
  readonly peer: Peer | undefined
  /** On the clock of `performance.now()`, or Infinity. */
  readonly deadline: number
  readInput(): Promise<unknown>
}

let callOf: (view: CallView) => ViewedCall

/**
 * What users hold of a call. It has no fields of its own, so a logger that takes them finds no payload or credentials.
 * Its functions are bound, so that it can be destructured.
 */
export class CallView implements MiddlewareCall {
  readonly #call: ViewedCall

  constructor(call: ViewedCall) {
    this.#call = call
  }

  // For the subclass. A field and a constructor of its own would double the cost of making one.
  static {
    callOf = (view) => view.#call
  }

  get side(): CallInfo['side'] {
    return 'caller'
  }

  get method(): string {
    return this.#call.spec.name
  }

  get peer(): Peer | undefined {
    return this.#call.peer
  }

  get metadata(): Metadata {
    return this.#call.readMetadata()
  }

  get replyMetadata(): Metadata {
    this.#call.replyMetadata ??= {}
    return this.#call.replyMetadata
  }

  get signal(): AbortSignal {
    return this.#call.signal
  }

  get remainingMs(): number {
    return msUntil(this.#call.deadline)
  }

  get input(): () => Promise<unknown> {
    return () => this.#call.readInput()
  }

  get output(): unknown {
    return this.#call.readOutput()
  }

  set output(output: unknown) {
    this.#call.writeOutput(output)
  }

  [followCancellation](follower: Follower): RpcError | Following {
    return this.#call.follow(follower)
  }

  toJSON(): object {
    return { method: this.method, side: this.side, peer: this.peer?.address }
  }

  [inspect.custom](_depth: number, options: InspectOptions): string {
    return `Call ${inspect(this.toJSON(), options)}`
  }
}

interface ViewedIncomingCall extends ViewedCall {
  readonly peer: Peer
  readonly host: { readonly settings: { readonly intake: PoolIntake | undefined } }
  onEnd(listener: () => void): void
}

function incomingCallOf(view: HandlerCallView): ViewedIncomingCall {
  return callOf(view) as ViewedIncomingCall
}

export class HandlerCallView extends CallView implements Call<Errors> {
  override get side(): 'handler' {
    return 'handler'
  }

  override get peer(): Peer {
    return incomingCallOf(this).peer
  }

  get onEnd(): (listener: () => void) => void {
    return (listener) => incomingCallOf(this).onEnd(listener)
  }

  get keep(): (block: Block) => Block {
    const call = incomingCallOf(this)
    return (block) => keepBlock(block, call.blocks, call.host.settings.intake)
  }

  get error(): (reason: string, data: unknown, code?: Code) => RpcError {
    return (reason, data, code = 'FAILED_PRECONDITION') => {
      const declared = incomingCallOf(this).spec.errors.get(reason)
      if (declared === undefined) throw new TypeError(`${this.method} declares no error named ${String(reason)}.`)
      return declareError(new RpcError(code, `${this.method} failed: ${reason}.`), reason, declared.payload, data)
    }
  }
}
