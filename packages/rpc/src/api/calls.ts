import type { Block, Code, RpcError } from '@rdma-rpc/core'
import type { ChannelMethod, Errors, Method, OnewayMethod, Service, Streamed } from '../contract/contract.js'
import type { Received, Sent, SpansIn } from '../encoding/index.js'
// biome-ignore lint/suspicious/noImportCycles: the public types name each other: a call has a peer, which makes calls
import type { Peer } from './peer.js'

type NoErrors = Record<never, never>

export type Awaitable<T> = T | Promise<T>

/** Small values that travel beside a call or its reply. */
export type Metadata = Record<string, string | Uint8Array>

export interface Cancellable {
  signal?: AbortSignal
  timeoutMs?: number
  /** Inherits that call's deadline and cancellation, without creating a signal, but not its metadata. */
  parent?: CallInfo
}

export interface CallOptions extends Cancellable {
  metadata?: Metadata
  /** Gets the reply's metadata before the result. On a stream it runs again at the end if the handler added more. */
  onMetadata?(reply: Metadata): void
  /** Waits for a connection instead of failing with UNAVAILABLE while there is none. */
  waitForReady?: boolean
  /** How often this call may be repeated, in place of the connection's `retries`. */
  retries?: number
  /** How far the handler may be ahead on this call's streamed output. Default: the endpoint's `streamWindowBytes`. */
  streamWindowBytes?: number
}

/**
 * Consuming returns credit to the sender; leaving the loop cancels the call, in both directions.
 * A handler that leaves the loop over its input stops that input, and its own result or error still goes out.
 */
export interface Stream<T> extends AsyncIterable<T>, AsyncDisposable {
  /** Everything that has already arrived, for one await per burst. */
  batches(): AsyncIterable<T[]>
  cancel(): void
}

export interface Channel<Out, In> extends Stream<In> {
  /** Waits while the peer is behind. Concurrent sends keep their order. */
  send(message: Out): Promise<void>
  /** Returns false, having sent nothing, while the peer is behind or once the call is over. */
  trySend(message: Out): boolean
  /** Ends this direction, after what is queued. If the handler's has ended too, a caller's waits for the outcome. */
  end(): Promise<void>
}

export type Give<S> = S extends Streamed<infer P> ? (Iterable<Sent<P>> & object) | AsyncIterable<Sent<P>> : Sent<S>
export type Take<S> = S extends Streamed<infer P> ? Stream<Received<P>> : Received<S>

export interface CallInfo {
  /** `service/method` */
  readonly method: string
  readonly side: 'caller' | 'handler'
  /** On the caller's side, known once the call is sent. */
  readonly peer: Peer | undefined
  readonly metadata: Metadata
  readonly replyMetadata: Metadata
  /** Created on first access. */
  readonly signal: AbortSignal
  /** `Infinity` without a deadline. */
  readonly remainingMs: number
}

/** Handlers start in the order in which a connection's calls arrive, even when validation is asynchronous. */
export interface Call<E extends Errors = NoErrors, Auth = unknown> extends CallInfo {
  readonly peer: Peer<Auth>
  /** Runs once the call is over and no span of its result is in use: the place to release a block. */
  onEnd(listener: () => void): void
  /** Takes over a block of the input, which is then not released with the call. Returns it. */
  keep?(block: Block): Block
  /** `code` defaults to FAILED_PRECONDITION. */
  error<K extends keyof E & string>(reason: K, data: Sent<E[K]>, code?: Code): RpcError
}

/** The call of a method whose input holds spans. */
export interface CallWithBlocks<E extends Errors = NoErrors, Auth = unknown> extends Call<E, Auth> {
  keep(block: Block): Block
}

type CallFor<I, E extends Errors, Auth> = [SpansIn<Received<I extends Streamed<infer P> ? P : I>>] extends [never]
  ? Call<E, Auth>
  : CallWithBlocks<E, Auth>

export type Client<S extends Service> = {
  readonly [K in keyof S['methods']]: S['methods'][K] extends Method<infer I, infer O>
    ? (input: Give<I>, options?: CallOptions) => O extends Streamed ? Take<O> : Promise<Take<O>>
    : S['methods'][K] extends OnewayMethod<infer I>
      ? (input: Sent<I>, options?: CallOptions) => Promise<void>
      : S['methods'][K] extends ChannelMethod<infer I, infer O>
        ? (options?: CallOptions) => Promise<Channel<Sent<I>, Received<O>>>
        : never
}

export type Handlers<S extends Service, Auth = unknown> = {
  [K in keyof S['methods']]: S['methods'][K] extends Method<infer I, infer O, infer E>
    ? (input: Take<I>, call: CallFor<I, E, Auth>) => Awaitable<Give<O>>
    : S['methods'][K] extends OnewayMethod<infer I>
      ? (input: Received<I>, call: CallFor<I, NoErrors, Auth>) => Awaitable<void>
      : S['methods'][K] extends ChannelMethod<infer I, infer O>
        ? (channel: Channel<Sent<O>, Received<I>>, call: CallFor<I, NoErrors, Auth>) => Awaitable<void>
        : never
}

/** The handler of one method, for a service whose handlers lie in several files. */
export type Handler<S extends Service, K extends keyof S['methods'], Auth = unknown> = Handlers<S, Auth>[K]

/** A call as middleware gets it: with the payloads that are not streamed. */
export interface MiddlewareCall extends CallInfo {
  /**
   * On the handler's side it decodes and validates, once for all who ask, or rejects with the call's error. On the
   * caller's side it is the argument as it was given. Undefined for a streamed input.
   */
  input(): Promise<unknown>
  /**
   * The result, once `next` has resolved. Assigning it then replaces the result, and assigning it without calling
   * `next` answers the call. A streamed output cannot be assigned.
   */
  output: unknown
}

/**
 * One shape on both ends and for every kind of method. `next` settles when the call ends, and rejects with its error.
 * Declare a `Middleware<MiddlewareCall>` to use the payloads.
 */
export type Middleware<C extends CallInfo = CallInfo> = {
  // As a method, so that a list of either kind can be used as a list of the other.
  run(call: C, next: () => Promise<void>): Promise<void>
}['run']
