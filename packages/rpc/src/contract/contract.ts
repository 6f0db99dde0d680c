import { checkFlag, checkOptionNames, invalid, isRecord, RpcError, refuseSurplus } from '@rdma-rpc/core'
import { type Payload, type Received, resolvePayload } from '../encoding/index.js'
import { compileService } from './method-spec.js'
import type { ChannelMethod, Errors, Method, Methods, OnewayMethod, Service, Side, Streamed } from './types.js'

export type { ChannelMethod, Errors, Method, Methods, OnewayMethod, Service, Streamed }

/** Marks one side of a method as streamed; the four call kinds follow from the two sides. A streaming call starts at once. */
export function stream<P extends Payload>(item: P, ...surplus: []): Streamed<P> {
  refuseSurplus('stream()', surplus, 'Give streamWindowBytes to the endpoint or the call')
  resolvePayload(item, 'The item of a stream')
  return Object.freeze({ item })
}

/** A request and its response. `errors` declares the failures that carry typed data. */
export function method<I extends Side, O extends Side, E extends Errors = Record<never, never>>(
  input: I,
  output: O,
  options?: { idempotent?: boolean; errors?: E },
): Method<I, O, NoInfer<E>> {
  checkOptionNames('method()', options ?? {}, { idempotent: true, errors: true })
  const { idempotent = false, errors = {} } = options ?? {}
  checkFlag('idempotent', idempotent)
  if (!isRecord(errors)) throw invalid('errors must be an object that has a payload for each reason.')
  return Object.freeze({ kind: 'call', input, output, errors: Object.freeze({ ...errors }) as E, idempotent })
}

/** At most once and without a reply. The call resolves once the message is queued, so awaiting it is back-pressure. */
export function oneway<I extends Payload>(input: I, ...surplus: []): OnewayMethod<I> {
  refuseSurplus('oneway()', surplus, 'For a result, errors or retries, use method()')
  return Object.freeze({ kind: 'oneway', input })
}

/** Ordered messages in both directions, pushed by either end. It ends when its handler settles. */
export function channel<I extends Payload, O extends Payload>(
  toServer: I,
  toClient: O,
  ...surplus: []
): ChannelMethod<I, O> {
  refuseSurplus('channel()', surplus, 'For errors or retries, use method() with stream()')
  return Object.freeze({ kind: 'channel', input: toServer, output: toClient })
}

/** Refuses a method named `then`, which would make the client a thenable. */
export function service<M extends Methods>(name: string, methods: M, ...surplus: []): Service<M> {
  refuseSurplus('service()', surplus, 'Give options to each method(), or to the endpoint')
  const defined = Object.freeze({ name, methods })
  compileService(defined)
  return defined
}

/** Tells whether an error is one that the method declares, and types its data. */
export function isError<E extends Errors, K extends keyof E & string>(
  error: unknown,
  method: { readonly errors: E },
  reason: K,
): error is RpcError & { reason: K; data: Received<E[K]> } {
  if (!(error instanceof RpcError) || error.reason !== reason) return false
  return Object.hasOwn(method.errors, reason) && declaredPayloads.get(error) === method.errors[reason]
}

/** Two methods can declare one reason with different data, so an error remembers which declaration it follows. */
const declaredPayloads = new WeakMap<RpcError, Payload>()

export function declareError(error: RpcError, reason: string, payload: Payload, data: unknown): RpcError {
  declaredPayloads.set(error, payload)
  return Object.assign(error, { reason, data })
}
