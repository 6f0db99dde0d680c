// Each struct and list gets code of its own, in which V8 knows the one shape of every part. Small parts are spelled out
// there: V8 inlines only so many calls into one function, and a float that crosses a call is boxed.
import type { Write } from '../head-writer.js'
import { Program } from '../program.js'
import { openList } from './record-parts.js'
import { writerOf } from './record-writer.js'
import { checkStructInput, fieldOf } from './struct-input.js'
import type { StructType, Type } from './type.js'

/** Up to here comparing with each name beats a lookup. */
const maxComparedCases = 8

export function generateWriter(type: Type): Write {
  if (!Program.isAllowed || (type.kind !== 'struct' && type.kind !== 'list')) return writerOf(type, generateWriter)
  const program = new Program()
  return program.compile('writer, value', type.kind === 'struct' ? struct(program, type) : list(program, type.item))
}

function struct(program: Program, type: StructType): string {
  const fields = type.members.map(({ name, type }) => {
    const field = name in Object.prototype ? program.call(fieldOf, 'value', 'step') : 'value[step]'
    return `step = ${program.constant(name)}\nvar item = ${field}\n${item(program, type)}`
  })
  // A plain object passes without a call.
  return `if (value?.constructor !== Object || value.then !== undefined) {
      ${program.call(checkStructInput, 'value', program.constant(type))}
    }
    ${program.withStep(fields.join('\n') || 'writer.byte(0)')}`
}

function list(program: Program, type: Type): string {
  return `const length = ${program.call(openList, 'writer', 'value')}
    ${program.withStep(`for (step = 0; step < length; step++) { const item = value[step]\n${item(program, type)} }`)}`
}

/** A statement that writes the variable `item`. Whatever is unusual goes to the type's own writer. */
function item(program: Program, type: Type): string {
  if (type.kind === 'optional') {
    return `writer.byte(item === undefined ? 0 : 1)\nif (item !== undefined) { ${item(program, type.item)} }`
  }
  const call = program.call(generateWriter(type), 'writer', 'item')
  if (type.kind === 'enum' && type.names.length <= maxComparedCases) {
    const cases = type.names.map((name, index) => `item === ${program.constant(name)} ? ${index} :`)
    return `var index = ${cases.join(' ')} -1\nif (index < 0) ${call}\nelse writer.byte(index)`
  }
  if (!('accessor' in type)) return call
  return `var at = writer.at
    if (${program.call(type.accepts, 'item')} && at + ${type.size} <= writer.capacity) {
      writer.at = at + ${type.size}
      writer.view.set${type.accessor}(at, item, true)
    } else ${call}`
}
