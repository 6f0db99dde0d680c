import type { Payload } from '../encoding/index.js'

/** One side of a method that carries any number of items. */
export interface Streamed<P extends Payload = Payload> {
  readonly item: P
}
export type Side = Payload | Streamed
export type Errors = Record<string, Payload>

export interface Method<I extends Side = Side, O extends Side = Side, E extends Errors = Errors> {
  readonly kind: 'call'
  readonly input: I
  readonly output: O
  readonly errors: E
  /** Whether a call that may have run can be retried. */
  readonly idempotent?: boolean
}
export interface OnewayMethod<I extends Payload = Payload> {
  readonly kind: 'oneway'
  readonly input: I
}
export interface ChannelMethod<I extends Payload = Payload, O extends Payload = Payload> {
  readonly kind: 'channel'
  readonly input: I
  readonly output: O
}
export type Methods = Record<string, Method | OnewayMethod | ChannelMethod>

/** The contract that a server and its clients share. */
export interface Service<M extends Methods = Methods> {
  readonly name: string
  readonly methods: M
}
