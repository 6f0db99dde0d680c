// The messages of a call, as `calls` hands them to a protocol. A method that takes a value and its encoder captures all
// of the value but its spans before it returns, or throws. The value may also be `Encoded` already.
import type { RpcError, Span } from '@rdma-rpc/core'
import type { Metadata } from '../api/calls.js'
import type { MethodSpec } from '../contract/method-spec.js'
import type { Encoding } from '../encoding/index.js'
import type { Encoded, Encoder } from './encoded.js'
import type { StreamSignal } from './received.js'

/** The most credit that a stream can have. */
export const maxWindowBytes = 2 ** 30

/** Roughly the heap that a waiting message takes beside its body, so that empty ones are bounded too. */
export const messageOverheadBytes = 256

/** A message that could not leave at once. It never settles before the method that sent it has returned. */
export interface PendingMessage {
  /** Called once: when the message has left, or with the reason why it never will. Not after `drop`. */
  onSettled: ((error: RpcError | undefined) => void) | undefined
  readonly state: 'waiting' | 'sent' | 'dropped'
  /** What it costs in a stream's window. */
  readonly creditBytes: number
  readonly spans: readonly Span[] | undefined
  /** Gives it up, unless it has left. The peer then never sees it. */
  drop(): void
}

/** A call's options, as `encodeOptions` has prepared them for the same sender. */
export interface EncodedOptions {
  /** Returns what they take of a message. */
  measure(): number
}

export interface StreamSender {
  /** How deeply a value may nest. */
  readonly maxDepth: number
  /** What the latest item costs in a stream's window. */
  readonly lastBytes: number
  /** Whether so much is unsent that a new call or reply must fail, with `overLimit()`. */
  readonly isOverLimit: boolean
  /** The same for an item, which its window bounds otherwise. */
  readonly isOverBudget: boolean
  overLimit(): RpcError
  /** Throws unless the captured value may travel on this connection. */
  check(body: Encoded): void
  /** Counts what waits for credit as unsent. Negative once it has stopped waiting. */
  addParked(bytes: number): void
  /** With the call id 0 it is a one-way message, which has the other two arguments. */
  sendItem(
    callId: number,
    encoder: Encoder,
    value: unknown,
    methodId?: number,
    options?: EncodedOptions,
  ): PendingMessage | undefined
  sendSignal(callId: number, signal: StreamSignal): void
  sendCredit(callId: number, bytes: number): void
}

export interface HandlerSender extends StreamSender {
  /** Throws if the metadata, which `what` names, is over its limit. */
  sendMetadata(callId: number, metadata: Metadata, what: string): void
  /** `isAlone` says that no other call is open, whose message it could share a batch with. */
  sendReply(callId: number, encoder: Encoder, output: unknown, isAlone: boolean): PendingMessage | undefined
  sendError(callId: number, error: RpcError, declared?: { reason: string; encoding: Encoding; data: Encoded }): void
  /** For a call that no handler has seen. It is cheap for an error that has been sent before. */
  sendRefusal(callId: number, error: RpcError): void
}

export interface CallerSender extends StreamSender {
  /** Gives the method its id on this connection, before its first call. */
  sendBinding(methodId: number, spec: MethodSpec): void
  /** `timeoutMs` may be Infinity. Throws if the metadata, which `what` names, is over its limit. */
  encodeOptions(
    what: string,
    timeoutMs: number,
    streamWindowBytes: number | undefined,
    metadata: Metadata | undefined,
  ): EncodedOptions
  sendCall(
    callId: number,
    methodId: number,
    encoder: Encoder,
    input: unknown,
    options: EncodedOptions | undefined,
    isAlone: boolean,
  ): PendingMessage | undefined
  sendCancel(callId: number, isPastDeadline: boolean): void
}
