// As with the generated writer, each struct and list gets code of its own.
import type { Read } from '../head-reader.js'
import { Program } from '../program.js'
import { readListLength } from './record-parts.js'
import { planStruct, readerOf } from './record-reader.js'
import type { OptionalType, StructType, Type } from './type.js'

export function generateReader(written: Type, wanted: Type | undefined): Read {
  if (!Program.isAllowed || (written.kind !== 'struct' && written.kind !== 'list')) {
    return readerOf(written, wanted, generateReader)
  }
  const program = new Program()
  if (written.kind === 'struct') return program.compile('reader', struct(program, written, wanted))
  return program.compile('reader', list(program, written.item, (wanted as typeof written | undefined)?.item))
}

function struct(program: Program, written: StructType, wanted: Type | undefined): string {
  const { fields, keys, sources } = planStruct(written, wanted)
  const steps = fields.map(({ name, written, wanted }, index) => {
    return `step = ${program.constant(name)}\nvar value${index} = ${item(program, written, wanted)}`
  })
  const body = program.withStep(steps.join('\n') || 'reader.take(1)')
  if (keys === undefined) return body
  const values = sources.map((source) => (typeof source === 'number' ? `value${source}` : fallback(program, source)))
  return `${body}\nreader.count(${keys.length})\nreturn ${program.record(keys, values)}`
}

function list(program: Program, written: Type, wanted: Type | undefined): string {
  return `const length = ${program.call(readListLength, 'reader')}
    const list = new Array(length)
    ${program.withStep(`for (step = 0; step < length; step++) list[step] = ${item(program, written, wanted)}`)}
    return list`
}

/** An expression that reads one value. */
function item(program: Program, written: Type, wanted: Type | undefined): string {
  if (written.kind === 'optional') {
    const own = wanted as OptionalType | undefined
    const present = item(program, written.item, own?.item)
    return `(reader.view.getUint8(reader.take(1)) === 0 ? ${fallback(program, own?.fallback)} : ${present})`
  }
  if (written !== wanted || !('accessor' in written)) return program.call(generateReader(written, wanted), 'reader')
  return `reader.view.get${written.accessor}(reader.take(${written.size}), true)`
}

function fallback(program: Program, read: Read | undefined): string {
  return read === undefined ? 'undefined' : program.call(read, 'reader')
}
