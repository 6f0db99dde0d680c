export interface ViewKind<V> {
  new (buffer: ArrayBuffer, byteOffset: number, length: number): V
  readonly BYTES_PER_ELEMENT: number
}

declare const brand: unique symbol

/** A range of a block. */
export interface Span {
  readonly [brand]: 'Span'
  readonly byteLength: number
  /** A typed array over the whole span, which must be aligned for it. */
  view<V>(kind: ViewKind<V>): V
  /** `length` defaults to the rest of the span. */
  subspan(offset: number, length?: number): Span
}

export interface Block extends Span, Disposable {
  /** Revokes its grants and empties its views. The memory is reused only once nothing can touch it. Safe to repeat. */
  release(): void
}

/** Gives the classes that implement `Span` its brand, which exists for the type checker only. */
export class Branded {
  declare readonly [brand]: 'Span'
}
