import type { Read } from './head-reader.js'
import type { Write } from './head-writer.js'

/** A schema as it is told to a peer. */
export type Description = readonly (string | number)[]

/** How one kind of payload becomes the bytes of a message, and back. */
export interface Encoding {
  /** Both ends must agree on it. It is compared once for each method and connection. */
  readonly id: string
  /** Throws if the value cannot travel. */
  readonly write: Write
  /** The result is the user's to keep, so it shares no memory with the head. Throws on malformed bytes. */
  readonly read: Read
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
