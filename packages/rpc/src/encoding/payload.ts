import { invalid, refuseSurplus } from '@rdma-rpc/core'
import type { StandardSchemaV1 } from '@standard-schema/spec'
import { type Codec, encodingOf } from './codec.js'
import type { Description, Encoding } from './encoding.js'
import { describeValue } from './faults.js'
import { valueEncoding } from './msgpack/value-encoding.js'
import type { Arrived, SpansIn, WithBlocks } from './span-types.js'

/**
 * A Standard Schema (zod, valibot, arktype) travels as MessagePack and is validated by the receiver.
 * `~standard` decides which a payload is, since zod schemas have `encode` and `decode` too.
 */
export type Payload = StandardSchemaV1 | Codec<unknown>

/** What the sender of a payload passes. */
export type Sent<P> = P extends StandardSchemaV1
  ? StandardSchemaV1.InferInput<P>
  : P extends Codec<infer In, unknown>
    ? In
    : never

/** What the receiver of a payload gets. A library's schema has one type for a span on both ends, unlike `value()`. */
export type Received<P> = P extends StandardSchemaV1
  ? keyof P extends '~standard'
    ? StandardSchemaV1.InferOutput<P>
    : Arrived<StandardSchemaV1.InferOutput<P>>
  : P extends Codec<never, infer Out>
    ? Out
    : never

export interface ResolvedPayload {
  readonly encoding: Encoding
  /** Undefined where there is nothing to validate. */
  readonly schema: StandardSchemaV1 | undefined
}

export interface PayloadDescription {
  encoding: string
  /** The description of a schema. */
  schema?: Description
  /** The library of the schema that validates the payload. */
  vendor?: string
}

const anyValue: StandardSchemaV1 = Object.freeze({
  '~standard': Object.freeze({ version: 1, vendor: 'rdma-rpc', validate: (value: unknown) => ({ value }) }),
})

/** MessagePack, typed at compile time only. */
export function value(): StandardSchemaV1<void>
// An overload, so that `T` stays `T` in generic code, where no conditional type would resolve.
export function value<T>(
  ...onlyWithSpans: [SpansIn<T>] extends [never] ? [never] : []
): StandardSchemaV1<T, WithBlocks<T>>
export function value<T>(): StandardSchemaV1<T>
export function value(...surplus: never[]): StandardSchemaV1 {
  refuseSurplus('value()', surplus, 'It validates nothing: use the schema itself as the payload')
  return anyValue
}

/** `what` names the payload in an error, as in `The input of a method`. */
export function resolvePayload(payload: unknown, what: string): ResolvedPayload {
  if (payload === anyValue) return { encoding: valueEncoding, schema: undefined }
  // An arktype schema is a function.
  if (typeof payload === 'function' || (typeof payload === 'object' && payload !== null)) {
    if ('~standard' in payload) return { encoding: valueEncoding, schema: checkSchema(payload, what) }
    if (isCodec(payload)) return { encoding: encodingOf(payload), schema: undefined }
  }
  const hint = typeof payload === 'function' ? ' Did you forget to call it?' : ''
  throw invalid(
    `${what} must be value(), bytes(), struct(), a Standard Schema, or a codec with an id, encode and decode, ` +
      `not ${describeValue(payload)}.${hint}`,
  )
}

export function describePayload(payload: Payload): PayloadDescription {
  const { encoding, schema } = resolvePayload(payload, 'A payload')
  return {
    encoding: encoding.id,
    ...(encoding.description && { schema: encoding.description }),
    ...(schema && { vendor: String(schema['~standard'].vendor) }),
  }
}

function checkSchema(payload: object, what: string): StandardSchemaV1 {
  const standard = (payload as Partial<StandardSchemaV1>)['~standard']
  if (standard?.version === 1 && typeof standard.validate === 'function') return payload as StandardSchemaV1
  throw invalid(`${what} has a ~standard property, but is no Standard Schema of version 1.`)
}

function isCodec(payload: object): payload is Codec<unknown> {
  const { id, encode, decode } = payload as Partial<Codec<unknown>>
  return typeof id === 'string' && id !== '' && typeof encode === 'function' && typeof decode === 'function'
}
