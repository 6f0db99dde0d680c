// What an encoding knows of the connection on which a message travels.
import { type ByteView, invalid, type Span } from '@rdma-rpc/core'

/** The size of a region's reference within a message. */
export const regionReferenceBytes = 24

/** Travels beside the head: a view of the user's bytes, or a span or moved block. */
export type Attachment = Uint8Array | Span

/** What a message may hold, given where it is going. */
export interface Destination {
  readonly maxDepth: number
  /** The destination refuses a longer message, so an encoder may stop there. */
  readonly maxMessageBytes: number
  /** A binary value of at least this many bytes becomes an attachment. Infinity for a message outside a call. */
  readonly leastAttachmentBytes: number
  /** The sender of the message's connection, if that has been chosen. */
  readonly home: object | undefined
}

export function destinationOf(maxDepth: number, leastAttachmentBytes = Infinity): Destination {
  return { maxDepth, maxMessageBytes: Infinity, leastAttachmentBytes, home: undefined }
}

/** The connection on which a message has arrived. */
export interface MessageSource {
  readonly maxDepth: number
  /** Turns the `regionReferenceBytes` at `offset` into a region. */
  regionAt(memory: ByteView, offset: number): object
}

export function noRegions(): never {
  throw invalid('A region can travel only on its connection.')
}

export const foreignRegionAdvice =
  'The region belongs to another connection, and is valid only there. Use `region.peer`, or get a new grant on this one.'

/** Regions extend this class, so that an encoding can write one without knowing the memory layer. */
export abstract class TravelsByReference {
  /** The sender of its connection. */
  abstract readonly home: object
  /** Writes `regionReferenceBytes`. Throws if it has been revoked. */
  abstract writeReference(view: DataView, at: number): void
}
