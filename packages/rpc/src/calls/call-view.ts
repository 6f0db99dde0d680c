import { type InspectOptions, inspect } from 'node:util'
import {
  type Block,
  type Code,
  type Follower,
  type Following,
  followCancellation,
  invalid,
  keepShapeOf,
  type MessageBlocks,
  msUntil,
  type PoolIntake,
  RpcError,
} from '@rdma-rpc/core'
import type { Call, CallInfo, Metadata, MiddlewareCall } from '../api/calls.js'
import type { Peer } from '../api/peer.js'
import { declareError, type Errors } from '../contract/contract.js'
import type { MethodSpec } from '../contract/method-spec.js'
import { keepBlock } from '../memory/incoming-spans.js'
import type { ServedCall } from './batching/batch-entry.js'
import type { CallSignal } from './call-signal.js'

/** What the records of both sides have. They share no base class, which would make each twice as slow to create. */
export interface CallRecord {
  readonly spec: MethodSpec
  readonly peer: Peer | undefined
  /** On the clock of `performance.now()`, or Infinity. */
  readonly deadline: number
  readonly signal: CallSignal
  replyMetadata: Metadata | undefined
  readMetadata(): Metadata
  readInput(): Promise<unknown>
  readOutput(): unknown
  writeOutput(output: unknown): void
}

const record = Symbol('record')

/**
 * What users hold of a call. It has no named field, so a logger that takes them finds no payload or credentials. Its
 * functions are bound, so that it can be destructured.
 */
export class CallView<Viewed extends CallRecord = CallRecord> implements MiddlewareCall {
  declare readonly [record]: Viewed

  constructor(call: Viewed) {
    this[record] = call
  }

  get side(): CallInfo['side'] {
    return 'caller'
  }

  get method(): string {
    return this[record].spec.name
  }

  get peer(): Peer | undefined {
    return this[record].peer
  }

  get metadata(): Metadata {
    return this[record].readMetadata()
  }

  get replyMetadata(): Metadata {
    this[record].replyMetadata ??= {}
    return this[record].replyMetadata
  }

  get signal(): AbortSignal {
    return this[record].signal.abortSignal
  }

  get remainingMs(): number {
    return msUntil(this[record].deadline)
  }

  get input(): () => Promise<unknown> {
    return () => this[record].readInput()
  }

  get output(): unknown {
    return this[record].readOutput()
  }

  set output(output: unknown) {
    const { name, streamsOutput } = this[record].spec
    if (streamsOutput) throw invalid(`Cannot assign call.output: the output of ${name} is streamed.`)
    this[record].writeOutput(output)
  }

  [followCancellation](follower: Follower): RpcError | Following {
    return this[record].signal.follow(follower)
  }

  toJSON(): object {
    return { method: this.method, side: this.side, peer: this.peer?.address }
  }

  [inspect.custom](_depth: number, options: InspectOptions): string {
    return `Call ${inspect(this.toJSON(), options)}`
  }
}
keepShapeOf(CallView)

interface HandlerRecord extends CallRecord, Omit<ServedCall, 'spec'> {
  readonly blocks: MessageBlocks | undefined
  readonly peer: Peer
  readonly host: ServedCall['host'] & { readonly settings: { readonly intake: PoolIntake | undefined } }
  onEnd(listener: () => void): void
}

/** Undefined for anything but the call that a handler gets. */
export function servedCallOf(view: unknown): ServedCall | undefined {
  return view instanceof HandlerCallView ? view[record] : undefined
}

export class HandlerCallView extends CallView<HandlerRecord> implements Call<Errors> {
  override get side(): 'handler' {
    return 'handler'
  }

  override get peer(): Peer {
    return this[record].peer
  }

  get onEnd(): (listener: () => void) => void {
    return (listener) => this[record].onEnd(listener)
  }

  get keep(): (block: Block) => Block {
    const call = this[record]
    return (block) => keepBlock(block, call.blocks, call.host.settings.intake)
  }

  get error(): (reason: string, data: unknown, code?: Code) => RpcError {
    return (reason, data, code = 'FAILED_PRECONDITION') => {
      const declared = this[record].spec.errors.get(reason)
      if (declared === undefined) throw new TypeError(`${this.method} declares no error named ${String(reason)}.`)
      return declareError(new RpcError(code, `${this.method} failed: ${reason}.`), reason, declared.payload, data)
    }
  }
}
