import type { Encoding } from '../encoding.js'
import { HeadReader, type Read } from '../head-reader.js'
import { type Write, writeMessage } from '../head-writer.js'
import { readValue } from './reader.js'
import { writeValue } from './writer.js'

export const writeWholeValue: Write = (writer, value) => writeValue(writer, value, writer.sink.maxDepth)
export const readWholeValue: Read = (reader) => readValue(reader, reader.source.maxDepth)

/** MessagePack, with extensions for what it cannot hold. docs/protocol/encodings.md has the format. */
export const valueEncoding: Encoding = {
  id: 'msgpack',

  encode(value, sink) {
    if (value === undefined) sink.commit(sink.reserve(0))
    else writeMessage(writeWholeValue, value, sink)
  },

  decode(memory, start, end, source) {
    return start === end ? undefined : new HeadReader(memory, start, end, source).finish(readWholeValue)
  },
}
