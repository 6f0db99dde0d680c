import type { BuiltInEncoding } from '../codec.js'
import type { Description, Encoding } from '../encoding.js'
import { generatedDecoder, generatedEncoder, interpretedDecoder, interpretedEncoder } from './coders.js'
import { describeType, idOf, parseDescription } from './description.js'
import { planFor } from './plan.js'
import { isFlat, type Type } from './type.js'

/** Connections to peers of one build share a reader, and so what V8 has learned about it. */
const keptAdaptations = 8
/** A peer's schema earns its generated code with this many bytes of messages for each token, which pay for compiling. */
export const bytesToEarnCode = 256

/** The encoding of `struct()` and its kin. Code is generated on first use, as most schemas are only parts of others. */
export class SchemaEncoding implements BuiltInEncoding {
  readonly id: string
  readonly fields: BuiltInEncoding['fields']
  private readonly adaptations = new Map<string, Encoding>()

  /** A flat struct may be too large to describe. It then matches only its equal. */
  constructor(
    readonly type: Type,
    readonly description: Description | undefined,
  ) {
    this.id = idOf(type)
    this.fields = isFlat(type) ? type.members.map((member) => [member.name, member.type.name]) : undefined
  }

  encode: Encoding['encode'] = (value, sink) => {
    this.encode = generatedEncoder(this.type) ?? interpretedEncoder(this.type)
    this.encode(value, sink)
  }

  decode: Encoding['decode'] = (...message) => {
    const plan = planFor(this.type, this.type)
    this.decode = generatedDecoder(this.type, plan) ?? interpretedDecoder(this.type, plan)
    return this.decode(...message)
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
    const interpret = interpretedDecoder(written, plan)
    let bytesLeft = bytesToEarnCode * describeType(written).length
    const adapted: Encoding = {
      id,
      encode: (value, sink) => this.encode(value, sink),
      decode(memory, start, end, source) {
        bytesLeft -= end - start
        if (bytesLeft < 0) adapted.decode = generatedDecoder(written, plan) ?? interpret
        return (bytesLeft < 0 ? adapted.decode : interpret)(memory, start, end, source)
      },
    }
    return adapted
  }
}
