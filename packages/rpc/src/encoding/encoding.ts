import type { Block, ByteView, Span } from '@rdma-rpc/core'

/** A binary value larger than this is borrowed from the user, not copied. */
export const borrowAboveBytes = 64 * 1024

/** The size of a region's reference within a message. */
export const regionReferenceBytes = 24

/** A schema as it is told to a peer. */
export type Description = readonly (string | number)[]

/** How one kind of payload becomes the bytes of a message, and back. */
export interface Encoding {
  /** Both ends must agree on it. It is compared once for each method and connection. */
  readonly id: string
  /**
   * Calls either `reserve` and then `commit`, or `commitParts`. User code, such as a getter, may itself make calls, so
   * none runs after `reserve`. Throws an INVALID_ARGUMENT RpcError that gives the path of what cannot travel.
   */
  encode(value: unknown, sink: MessageSink): void
  /**
   * The result is the user's to keep, so it shares no memory with `memory` unless `owned` is set. Then `memory` is an
   * ArrayBuffer that holds this message alone, and `start` is a multiple of 8. Throws on malformed bytes.
   */
  decode(memory: ByteView, start: number, end: number, owned: boolean, source: MessageSource): unknown
  readonly runsUserCode?: true
  /** Only a schema has one. */
  readonly description?: Description | undefined
  /**
   * Returns an encoding that decodes what the described schema encodes, as values of this one, and has that schema's id.
   * Throws an RpcError that names the first field in which the two cannot be reconciled.
   */
  adaptTo?(description: unknown): Encoding
  /** Throws in the same way unless the described schema can read what this one encodes. */
  checkReader?(description: unknown): void
}

export interface MessageSink {
  /** How deeply a value may nest. */
  readonly maxDepth: number
  /** Read it after `reserve`. It is the link's send buffer where there is room, and holds stale bytes. */
  readonly memory: ByteView
  /** Returns the offset in `memory` of room for up to `bytes`. An upper bound will do; nothing is aligned. */
  reserve(bytes: number): number
  commit(end: number): void
  /** Asked when a value has rows. A sink that agrees before it knows its peer must be ready to use `withoutTables`. */
  acceptTables?(): boolean
  /** Takes a message in pieces. Those up to `borrowAboveBytes` must never change again; larger ones are borrowed. */
  commitParts(parts: Uint8Array[]): void
  /** After `commitParts`: the message's spans, in the order in which it names them. Missing where none can travel. */
  attachSpans?(spans: readonly Span[]): void
  /** Returns `regionReferenceBytes` that stand for a region. Throws if it cannot travel on this connection. */
  referTo(region: object): Uint8Array
}

export interface MessageSource {
  readonly maxDepth: number
  /** Turns the `regionReferenceBytes` at `offset` into a region. */
  regionAt(memory: ByteView, offset: number): object
  /** The next of the blocks that the message's spans have become. */
  nextBlock?(): Block | undefined
}

/** Regions extend this class, so that an encoding can tell one without knowing the memory layer. */
export abstract class TravelsByReference {}
