import { BinaryReader } from '../binary-section.js'
import { borrowAboveBytes } from '../encoding.js'
import { badField, badLength, encodeInPieces, type Layout, notAnObject, pad, type StructCoder } from './layout.js'

/** Loops over the fields. It serves where code may not be generated, and is the model for the generated coder. */
export function interpretedCoder(layout: Layout): StructCoder {
  const { fields, fixedBytes, template } = layout
  return {
    encode(value, sink) {
      if (typeof value !== 'object' || value === null) throw notAnObject(value)
      // Every getter has run before anything is checked, so none can undo a check.
      const values = fields.map(({ name }) => (value as Record<string, unknown>)[name])
      let bound = fixedBytes
      let index = 0
      for (const field of fields) {
        const given = values[index++]
        if (!field.type.accepts(given)) throw badField(field, given)
        if (field.type.variable) bound += field.type.alignment - 1 + field.type.bound(given)
      }
      if (bound > borrowAboveBytes) return encodeInPieces(layout, values, sink)

      const start = sink.reserve(bound)
      const { memory } = sink
      let at = start + fixedBytes
      index = 0
      for (const { type, offset } of fields) {
        const given = values[index++]
        if (type.variable) {
          const from = pad(memory, start, at, type.alignment)
          at = type.write(memory, from, given)
          memory.view.setUint32(start + offset, at - from, true)
        } else type.write(memory.view, start + offset, given)
      }
      sink.commit(at)
    },

    decode(memory, start, end, owned, source) {
      if (start + fixedBytes > end) throw badLength()
      const contents = new BinaryReader(memory, start, start + fixedBytes, end, owned, source)
      const result = { ...template }
      for (const { name, type, offset } of fields) {
        if (type.variable) result[name] = type.read(contents, memory.view.getUint32(start + offset, true))
        else result[name] = type.read(memory.view, start + offset)
      }
      contents.finish()
      return result
    },
  }
}
