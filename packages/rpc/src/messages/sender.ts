// The messages of a call, as `calls` hands them to a protocol. A method that takes a value and its `write` captures all
// of the value but its spans before it returns, or throws. The value may also be `Encoded` already.
import type { RpcError, Span } from '@rdma-rpc/core'
import type { Metadata } from '../api/calls.js'
import type { MethodSpec } from '../contract/method-spec.js'
import type { Encoding, Write } from '../encoding/index.js'
import type { Encoded } from './encoded.js'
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

/** What a caller sends beside its input. An option that is not set is left out. */
export interface SentOptions {
  /** The time that is left, so the two clocks need not agree. */
  timeoutMs?: number
  streamWindowBytes?: number
  /** A checked copy that stays as it is. */
  metadata?: Metadata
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
  /** Throws unless the captured value and the options may travel on this connection. Returns their size. */
  check(body: Encoded, options?: SentOptions): number
  /** Counts what waits for credit as unsent. Negative once it has stopped waiting. */
  addParked(bytes: number): void
  /** With the call id 0 it is a one-way message, which has the other two arguments. */
  sendItem(
    callId: number,
    write: Write,
    value: unknown,
    methodId?: number,
    options?: SentOptions,
  ): PendingMessage | undefined
  sendSignal(callId: number, signal: StreamSignal): void
  sendCredit(callId: number, bytes: number): void
}

export interface HandlerSender extends StreamSender {
  /** Throws if the metadata, which `what` names, is over its limit. */
  sendMetadata(callId: number, metadata: Metadata, what: string): void
  /** `isAlone` says that no other call is open, whose message it could share a batch with. */
  sendReply(callId: number, write: Write, output: unknown, isAlone: boolean): PendingMessage | undefined
  sendError(callId: number, error: RpcError, declared?: { reason: string; encoding: Encoding; data: Encoded }): void
  /** For a call that no handler has seen. It is cheap for an error that has been sent before. */
  sendRefusal(callId: number, error: RpcError): void
}

export interface CallerSender extends StreamSender {
  /** Gives the method its id on this connection, before its first call. */
  sendBinding(methodId: number, spec: MethodSpec): void
  sendCall(
    callId: number,
    methodId: number,
    write: Write,
    input: unknown,
    options: SentOptions | undefined,
    isAlone: boolean,
  ): PendingMessage | undefined
  sendCancel(callId: number, isPastDeadline: boolean): void
}
