import type { Description, Encoding } from '../encoding.js'
import { HeadReader, type Read } from '../head-reader.js'
import { type Write, writeMessage } from '../head-writer.js'
import { describeType, idOf, parseDescription } from './description.js'
import { generateReader } from './generated-reader.js'
import { generateWriter } from './generated-writer.js'
import { interpretRead, interpretWrite } from './interpreted-coder.js'
import { type Plan, planFor } from './plan.js'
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
  private write: Write | undefined = undefined
  private read: Read | undefined = undefined

  constructor(readonly type: Type) {
    this.description = describeType(type)
    this.id = idOf(type)
  }

  readonly encode: Encoding['encode'] = (value, sink) => {
    this.write ??= writerOf(planFor(this.type, this.type))
    writeMessage(this.write, value, sink)
  }

  readonly decode: Encoding['decode'] = (memory, start, end, source) => {
    this.read ??= readerOf(planFor(this.type, this.type))
    return new HeadReader(memory, start, end, source).finish(this.read)
  }

  adaptTo(description: unknown): Encoding {
    const written = parseDescription(description)
    const id = idOf(written)
    if (id === this.id) return this
    const { adaptations } = this
    const adapted = adaptations.get(id) ?? this.adapt(id, written)
    adaptations.delete(id)
    adaptations.set(id, adapted)
    if (adaptations.size > keptAdaptations) adaptations.delete(adaptations.keys().next().value as string)
    return adapted
  }

  checkReader(description: unknown): void {
    planFor(this.type, parseDescription(description))
  }

  private adapt(id: string, written: Type): Encoding {
    const plan = planFor(written, this.type)
    const interpret: Read = (reader) => interpretRead(plan, reader)
    let earned: Read | undefined
    let bytesLeft = bytesToEarnCode * describeType(written).length
    return {
      id,
      encode: this.encode,
      decode(memory, start, end, source) {
        bytesLeft -= end - start
        if (bytesLeft < 0) earned ??= readerOf(plan)
        return new HeadReader(memory, start, end, source).finish(earned ?? interpret)
      },
    }
  }
}

function writerOf(plan: Plan): Write {
  return generateWriter(plan) ?? ((writer, value) => interpretWrite(plan, writer, value))
}

function readerOf(plan: Plan): Read {
  return generateReader(plan) ?? ((reader) => interpretRead(plan, reader))
}
