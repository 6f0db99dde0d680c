import { Program } from '../program.js'
import { isOrdinaryKey } from '../record-builder.js'
import { MapKey } from './map-key.js'

export const maxShapeKeys = 32

export interface Cursor {
  readonly view: DataView
  at: number
  readonly end: number
}

/** Reads the entries of a map, whose header has been read. */
export type ObjectReader = (count: number, depthLeft: number) => object

export interface ReaderParts {
  readonly cursor: Cursor
  readValue(depthLeft: number): unknown
  readNumber(depthLeft: number): unknown
  readString(depthLeft: number): unknown
  /** Reads the rest of a map whose first `done` entries were these. */
  resume(keys: readonly string[], values: readonly unknown[], done: number, count: number, depthLeft: number): object
}

/**
 * A reader for objects with the keys of `sample`, which builds each in one step. From the first key that differs it
 * leaves the map to `resume`, so no byte is read twice.
 */
export function generateObjectReader(sample: object, parts: ReaderParts): ObjectReader | undefined {
  const keys = Object.keys(sample)
  if (!keys.every((key) => isOrdinaryKey(key) && MapKey.fits(key))) return undefined
  const program = new Program()
  const cursor = program.constant(parts.cursor)
  const values = keys.map((_, index) => `value${index}`)
  const entries = Object.entries(sample).map(([name, value], index) => {
    const key = new MapKey(name)
    const read =
      typeof value === 'number' ? parts.readNumber : typeof value === 'string' ? parts.readString : parts.readValue
    return `at = ${cursor}.at
      if (at + ${key.byteLength} > end || ${differs(key)}) break shape
      ${cursor}.at = at + ${key.byteLength}
      ${values[index]} = ${program.constant(read)}(depthLeft)
      done++`
  })
  const body = `const { view, end } = ${cursor}
    let ${[...values, 'at'].join(', ')}, done = 0
    shape: if (count === ${keys.length}) {
      ${entries.join('\n')}
      return ${program.record(keys, values)}
    }
    return ${program.constant(parts.resume)}(${program.constant(keys)}, [${values.join(', ')}], done, count, depthLeft)`
  return program.compile(program.function('count, depthLeft', body))
}

/** An expression for whether the bytes from `at` on are not the key. */
function differs({ words, byteLength }: MapKey): string {
  const tests: string[] = []
  for (let at = 0; at < byteLength; ) {
    const bits = at + 4 <= byteLength ? 32 : at + 2 <= byteLength ? 16 : 8
    const expected = (((words[at >> 2] as number) >> (8 * (at & 3))) << (32 - bits)) >> (32 - bits)
    tests.push(`view.getInt${bits}(at + ${at}, true) !== ${expected}`)
    at += bits / 8
  }
  return tests.join(' || ')
}
