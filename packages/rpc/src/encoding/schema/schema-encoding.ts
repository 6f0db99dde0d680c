import type { Description, Encoding } from '../encoding.js'
import type { Read } from '../head-reader.js'
import type { Write } from '../head-writer.js'
import { checkCompatible } from './compatibility.js'
import { describeType, idOf, parseDescription } from './description.js'
import { generateReader } from './generated-reader.js'
import { generateWriter } from './generated-writer.js'
import { readerOf } from './record-reader.js'
import type { Type } from './type.js'

/** Connections to peers of one build share a reader, and so what V8 has learned about it. */
const keptAdaptations = 8
/** A peer's schema earns its generated code with this many bytes of messages for each token, which pay for compiling. */
export const bytesToEarnCode = 256

/** The encoding of `struct()` and its kin. Code is generated on first use, as most schemas are only parts of others. */
export class SchemaEncoding implements Encoding {
  readonly id: string
  readonly description: Description
  private readonly adaptations = new Map<string, Encoding>()
  private writer: Write | undefined = undefined
  private reader: Read | undefined = undefined

  constructor(readonly type: Type) {
    this.description = describeType(type)
    this.id = idOf(this.description)
  }

  readonly write: Write = (writer, value) => {
    this.writer ??= generateWriter(this.type)
    this.writer(writer, value)
  }

  readonly read: Read = (reader) => {
    this.reader ??= generateReader(this.type, this.type)
    return this.reader(reader)
  }

  adaptTo(description: unknown): Encoding {
    const written = parseDescription(description)
    const id = idOf(describeType(written))
    if (id === this.id) return this
    const { adaptations } = this
    const adapted = adaptations.get(id) ?? this.adapt(id, written)
    adaptations.delete(id)
    adaptations.set(id, adapted)
    if (adaptations.size > keptAdaptations) adaptations.delete(adaptations.keys().next().value as string)
    return adapted
  }

  checkReader(description: unknown): void {
    checkCompatible(this.type, parseDescription(description))
  }

  private adapt(id: string, written: Type): Encoding {
    checkCompatible(written, this.type)
    const interpret = readerOf(written, this.type)
    let earned: Read | undefined
    let bytesLeft = bytesToEarnCode * describeType(written).length
    return {
      id,
      write: this.write,
      read: (reader) => {
        bytesLeft -= reader.end - reader.start
        if (bytesLeft < 0) earned ??= generateReader(written, this.type)
        return (earned ?? interpret)(reader)
      },
    }
  }
}
