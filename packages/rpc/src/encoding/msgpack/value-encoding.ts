import type { Encoding } from '../encoding.js'
import type { Read } from '../head-reader.js'
import type { Write } from '../head-writer.js'
import { readValue } from './reader.js'
import { writeValue } from './writer.js'

export const writeWholeValue: Write = (writer, value) => writeValue(writer, value, writer.destination.maxDepth)
export const readWholeValue: Read = (reader) => readValue(reader, reader.source.maxDepth)

/** MessagePack, with extensions for what it cannot hold. docs/protocol/encodings.md has the format. */
export const valueEncoding: Encoding = {
  id: 'msgpack',
  write: (writer, value) => (value === undefined ? undefined : writeWholeValue(writer, value)),
  read: (reader) => (reader.at === reader.end ? undefined : readWholeValue(reader)),
}
