import { paddingAfter } from '../binary.js'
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

    decode(memory, start, end, owned) {
      let at = start + fixedBytes
      if (at > end) throw badLength()
      const result = { ...template }
      for (const { name, type, offset } of fields) {
        if (type.variable) {
          const length = memory.view.getUint32(start + offset, true)
          const from = at + paddingAfter(at - start, type.alignment)
          at = from + length
          if (at > end || length % type.alignment !== 0) throw badLength()
          result[name] = type.read(memory, from, at, owned)
        } else result[name] = type.read(memory.view, start + offset)
      }
      if (at !== end) throw badLength()
      return result
    },
  }
}
