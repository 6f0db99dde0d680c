// A sender's `Span` is its receiver's `Block`. These types say so for any payload.
import type { Block, Span } from '@rdma-rpc/core'

type Opaque = ArrayBufferView | ArrayBuffer | Date | ((...args: never[]) => unknown)

/** `true` if a span can lie within eight levels of `T`, else `never`. The limit is for types that contain themselves. */
export type SpansIn<T, Levels extends unknown[] = []> = 0 extends 1 & T
  ? never
  : T extends Span
    ? true
    : Levels['length'] extends 8
      ? never
      : T extends Opaque
        ? never
        : T extends readonly (infer Item)[] | ReadonlySet<infer Item>
          ? SpansIn<Item, [...Levels, never]>
          : T extends ReadonlyMap<unknown, infer Item>
            ? SpansIn<Item, [...Levels, never]>
            : T extends object
              ? { [K in keyof T]-?: SpansIn<T[K], [...Levels, never]> }[keyof T]
              : never

/** `T` as its receiver gets it. Any part without spans stays the very same type. */
export type WithBlocks<T> = T extends Span
  ? Block
  : [SpansIn<T>] extends [never]
    ? T
    : T extends ReadonlyMap<infer Key, infer Item>
      ? Map<Key, WithBlocks<Item>>
      : T extends ReadonlySet<infer Item>
        ? Set<WithBlocks<Item>>
        : { [K in keyof T]: WithBlocks<T[K]> }

/** The same, in a form that generic code can still use as a `T`. */
export type Arrived<T> = [SpansIn<T>] extends [never] ? T : Extract<WithBlocks<T>, T>
