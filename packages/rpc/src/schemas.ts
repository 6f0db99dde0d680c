// The schema language, with its types. They mention regions, which the encodings below do not know.
import { type Block, refuseSurplus, type Span } from '@rdma-rpc/core'
import type { RemoteRegion } from './api/peer.js'
import {
  type Codec,
  choiceOf,
  collectionOf,
  optionalOf,
  type Payload,
  type Received,
  type Sent,
  structOf,
  type Tensor,
  type TensorSource,
  type TensorType,
  tensorOf,
} from './encoding/index.js'

/** The types that a schema names by a string, and the values that each takes. */
interface FieldTypes {
  bool: boolean
  u8: number
  u16: number
  u32: number
  i8: number
  i16: number
  i32: number
  u64: bigint
  i64: bigint
  f32: number
  f64: number
  string: string
  date: Date
  bytes: Uint8Array
  'u8clamped[]': Uint8ClampedArray
  'u16[]': Uint16Array
  'u32[]': Uint32Array
  'u64[]': BigUint64Array
  'i8[]': Int8Array
  'i16[]': Int16Array
  'i32[]': Int32Array
  'i64[]': BigInt64Array
  'f16[]': typeof globalThis extends Record<'Float16Array', Record<'prototype', infer Array>> ? Array : never
  'f32[]': Float32Array
  'f64[]': Float64Array
  region: RemoteRegion
  span: Block
}

/** A type's name, another schema, `value()` or `bytes()`. */
type Field = keyof FieldTypes | Payload

/** What the receiver of a payload or a field gets. */
export type Infer<F> = F extends keyof FieldTypes ? FieldTypes[F] : Received<F>

/** What the sender of a payload or a field passes. */
export type InferInput<F> = F extends 'span' ? Span : F extends keyof FieldTypes ? FieldTypes[F] : Sent<F>

/** A key may be left out if its value may be undefined. */
type WithOptionalKeys<T> = {
  [K in keyof T as undefined extends T[K] ? never : K]: T[K]
} & { [K in keyof T as undefined extends T[K] ? K : never]?: T[K] } extends infer Both
  ? { [K in keyof Both]: Both[K] }
  : never

/** TypeScript takes an omitted `constructor` or `valueOf` for the one that every object inherits. */
type OrInherited<K, T> = K extends keyof typeof Object.prototype
  ? undefined extends T
    ? T | (typeof Object.prototype)[K]
    : T
  : T

/** Named fields, in code that is generated for them: the fastest payload. A value that does not fit is refused. */
export function struct<const F extends Record<string, Exclude<keyof FieldTypes, 'span'>>>(
  fields: F,
  ...surplus: []
): Codec<{ -readonly [K in keyof F]: FieldTypes[F[K]] }>
export function struct<const F extends Record<string, Field>>(
  fields: F,
  ...surplus: []
): Codec<
  WithOptionalKeys<{ -readonly [K in keyof F]: OrInherited<K, InferInput<F[K]>> }>,
  WithOptionalKeys<{ -readonly [K in keyof F]: Infer<F[K]> }>
>
export function struct(fields: unknown, ...surplus: []): Codec<unknown> {
  refuseSurplus('struct()', surplus)
  return structOf(fields)
}

/** An array of one type. */
export function list<const F extends Field>(item: F, ...surplus: []): Codec<readonly InferInput<F>[], Infer<F>[]>
export function list(item: unknown, ...surplus: []): Codec<unknown> {
  refuseSurplus('list()', surplus, 'For items of several types, use oneOf()')
  return collectionOf('list', item)
}

/** A plain object with any keys, whose values have one type. */
export function dict<const F extends Field>(
  item: F,
  ...surplus: []
): Codec<Record<string, InferInput<F>>, Record<string, Infer<F>>>
export function dict(item: unknown, ...surplus: []): Codec<unknown> {
  refuseSurplus('dict()', surplus, 'Its keys are strings, so give only the type of its values')
  return collectionOf('dict', item)
}

/** A value that may be undefined, or a field that a peer's schema may lack. The receiver fills in its own `fallback`. */
export function optional<const F extends Field>(type: F): Codec<InferInput<F> | undefined, Infer<F> | undefined>
export function optional<const F extends Field>(
  type: F,
  fallback: NoInfer<InferInput<F>>,
): Codec<InferInput<F> | undefined, Infer<F>>
export function optional(type: unknown, fallback?: unknown, ...surplus: []): Codec<unknown> {
  refuseSurplus('optional()', surplus)
  return optionalOf(type, fallback)
}

/** Any object with a tensor's three properties, such as those of onnxruntime-node. */
type TensorLike<Type, Data> = { readonly type: Type; readonly data: Data | Span; readonly dims: readonly number[] }

/** A dimension that is `null` has any length. */
type Dims = readonly (number | null)[]

/** A tensor of one element type, and perhaps of one shape. Give `Block` as `Data` if its senders use spans. */
export function tensor<T extends TensorType, Data extends Block = never>(
  options: { type: T; dims?: Dims },
  ...surplus: []
): Codec<TensorLike<T, TensorSource<T>>, Tensor<T, Data>>
/** A tensor of any element type. */
export function tensor<Data extends Block = never>(
  options?: { type?: undefined; dims?: Dims },
  ...surplus: []
): Codec<TensorLike<string, ArrayBufferView | readonly unknown[]>, Tensor<TensorType, Data>>
export function tensor(options?: unknown, ...surplus: []): Codec<unknown> {
  refuseSurplus('tensor()', surplus)
  return tensorOf(options)
}

/** One of these strings. */
export function oneOf<const N extends readonly [string, ...string[]]>(...names: N): Codec<N[number]>
/** A tagged union, whose values are `{ case, value }`. */
export function oneOf<const C extends Record<string, Field>>(
  cases: C,
): Codec<
  { [K in keyof C]: { case: `${K & (string | number)}`; value: InferInput<C[K]> } }[keyof C],
  { [K in keyof C]: { case: `${K & (string | number)}`; value: Infer<C[K]> } }[keyof C]
>
export function oneOf(...cases: unknown[]): Codec<unknown> {
  return choiceOf(cases)
}
