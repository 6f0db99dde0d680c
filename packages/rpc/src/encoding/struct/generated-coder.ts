import { BinaryReader } from '../binary-section.js'
import { borrowAboveBytes } from '../encoding.js'
import {
  badField,
  badLength,
  encodeInPieces,
  type Field,
  type Layout,
  notAnObject,
  pad,
  type StructCoder,
} from './layout.js'

const helpers = { badField, badLength, encodeInPieces, notAnObject, pad, BinaryReader }
let generated = 0

/**
 * The interpreted coder with its loops unrolled, or undefined where code may not be generated.
 * Only numbers of our own are put into the source. It gets the names of the fields as values.
 */
export function generatedCoder(layout: Layout): StructCoder | undefined {
  // V8 shares what it has learned between functions of the same source, which would slow down structs that look alike.
  const source = `'use strict' // struct ${generated++}
    const { ${Object.keys(helpers).join(', ')} } = helpers
    const { fields, template } = layout
    ${each(layout, (_, i) => `const name${i} = fields[${i}].name`)}
    ${each(layout, (_, i) => `const { accepts: accepts${i}, bound: bound${i} } = fields[${i}].type`)}
    ${each(layout, (_, i) => `const { write: write${i}, read: read${i} } = fields[${i}].type`)}
    return { ${encodeSource(layout)}, ${decodeSource(layout)} }`
  try {
    return new Function('layout', 'helpers', source)(layout, helpers)
  } catch (thrown) {
    if ((thrown as Error).name === 'EvalError') return undefined
    throw thrown
  }
}

function each({ fields }: Layout, line: (field: Field, index: number) => string): string {
  return fields.map(line).join('\n')
}

function encodeSource(layout: Layout): string {
  return `encode(value, sink) {
    if (typeof value !== 'object' || value === null) throw notAnObject(value)
    ${each(layout, (_, i) => `const value${i} = value[name${i}]`)}
    ${each(layout, (_, i) => `if (!accepts${i}(value${i})) throw badField(fields[${i}], value${i})`)}
    let bound = ${layout.fixedBytes}
    ${each(layout, ({ type }, i) => (type.variable ? `bound += ${type.alignment - 1} + bound${i}(value${i})` : ''))}
    if (bound > ${borrowAboveBytes}) return encodeInPieces(layout, [${each(layout, (_, i) => `value${i},`)}], sink)
    const start = sink.reserve(bound)
    const memory = sink.memory
    const view = memory.view
    let at = start + ${layout.fixedBytes}
    let from = 0
    ${each(layout, writeSource)}
    sink.commit(at)
  }`
}

function writeSource({ type, offset }: Field, i: number): string {
  if (!type.variable) return `write${i}(view, start + ${offset}, value${i})`
  return `from = ${type.alignment === 1 ? 'at' : `pad(memory, start, at, ${type.alignment})`}
    at = write${i}(memory, from, value${i})
    view.setUint32(start + ${offset}, at - from, true)`
}

function decodeSource(layout: Layout): string {
  return `decode(memory, start, end, owned, source) {
    let at = start + ${layout.fixedBytes}
    if (at > end) throw badLength()
    const view = memory.view
    const contents = new BinaryReader(memory, start, at, end, owned, source)
    ${each(layout, readSource)}
    contents.finish()
    return { ${each(layout, (_, i) => `[name${i}]: value${i},`)} }
  }`
}

function readSource({ type, offset }: Field, i: number): string {
  if (!type.variable) return `const value${i} = read${i}(view, start + ${offset})`
  return `const value${i} = read${i}(contents, view.getUint32(start + ${offset}, true))`
}
