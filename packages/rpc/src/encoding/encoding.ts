import { type ByteView, invalid, type Span } from '@rdma-rpc/core'
import { malformed } from './faults.js'

/** The size of a region's reference within a message. */
export const regionReferenceBytes = 24

/** A schema as it is told to a peer. */
export type Description = readonly (string | number)[]

/** How one kind of payload becomes the bytes of a message, and back. */
export interface Encoding {
  /** Both ends must agree on it. It is compared once for each method and connection. */
  readonly id: string
  /**
   * Calls either `reserve` and then `commit`, or `write`. User code, such as a getter, may itself make calls, so
   * none runs after `reserve`. Throws an INVALID_ARGUMENT RpcError that gives the path of what cannot travel.
   */
  encode(value: unknown, sink: MessageSink): void
  /** The result is the user's to keep, so it shares no memory with the head. Throws on malformed bytes. */
  decode(memory: ByteView, start: number, end: number, source: MessageSource): unknown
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

/** Travels beside the head: a view of the user's bytes, or a span or moved block. */
export type Attachment = Uint8Array | Span

export interface MessageSink {
  /** How deeply a value may nest. */
  readonly maxDepth: number
  /** The sink refuses a longer message, so an encoder may stop there. */
  readonly maxBytes: number
  /** A binary value of at least this many bytes becomes an attachment, and a shorter one lies in the head. */
  readonly leastAttachmentBytes: number
  /** Read it after `reserve`. It is the link's send buffer where there is room, and holds stale bytes. */
  readonly memory: ByteView
  /** Returns the offset in `memory` of room for up to `bytes`. An upper bound will do; nothing is aligned. */
  reserve(bytes: number): number
  commit(end: number): void
  /** The head is copied within the call, and the attachments before any of the user's code runs. */
  write(head: Uint8Array, attachments: readonly Attachment[]): void
  /** Returns `regionReferenceBytes` that stand for a region. Throws if it cannot travel on this connection. */
  referTo(region: object): Uint8Array
}

export interface MessageSource {
  readonly maxDepth: number
  /** Turns the `regionReferenceBytes` at `offset` into a region. */
  regionAt(memory: ByteView, offset: number): object
  readonly attachmentCount: number
  /** By its index in the sender's list. A buffer holds that attachment alone. Throws if there is none, or at a second take. */
  takeAttachment(index: number): ArrayBuffer | Span
}

export function noRegions(): never {
  throw invalid('A region can travel only on its connection.')
}

export function noAttachment(): never {
  throw malformed('it names an attachment that did not come with it')
}

/** For bytes that come without regions or attachments. */
export function plainSource(maxDepth: number): MessageSource {
  return { maxDepth, regionAt: noRegions, attachmentCount: 0, takeAttachment: noAttachment }
}

/** Regions extend this class, so that an encoding can tell one without knowing the memory layer. */
export abstract class TravelsByReference {}
