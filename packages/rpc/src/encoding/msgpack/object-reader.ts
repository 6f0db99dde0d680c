import type { HeadReader } from '../head-reader.js'
import { Program } from '../program.js'
import { isOrdinaryKey, recordOf } from '../record-builder.js'
import { MapKey } from './map-key.js'

export const maxShapeKeys = 32

/** Reads the entries of a map, whose header has been read. */
export type ObjectReader = (reader: HeadReader, count: number, depthLeft: number, slot: number) => object

type ValueReader = (reader: HeadReader, depthLeft: number) => unknown

interface ReaderParts {
  readonly readValue: ValueReader
  readonly readLikelyNumber: ValueReader
  readonly readLikelyString: ValueReader
  /** Reads the `count` entries that `record` lacks. */
  readEntries(
    reader: HeadReader,
    record: Record<string, unknown>,
    count: number,
    depthLeft: number,
    slot: number,
  ): object
}

/**
 * A reader for objects with the keys of `sample`, which builds each in one step. From the first key that differs it
 * leaves the map to `readEntries`, so no byte is read twice.
 */
export function generateObjectReader(sample: object, parts: ReaderParts): ObjectReader | undefined {
  const keys = Object.keys(sample)
  if (!Program.isAllowed || !keys.every((key) => isOrdinaryKey(key) && MapKey.fits(key))) return undefined
  const program = new Program()
  const values = keys.map((_, index) => `value${index}`)
  const entries = Object.entries(sample).map(([name, value], index) => {
    const key = new MapKey(name)
    const read =
      typeof value === 'number'
        ? parts.readLikelyNumber
        : typeof value === 'string'
          ? parts.readLikelyString
          : parts.readValue
    return `at = reader.at
      if (at + ${key.byteLength} > end || ${differs(key)}) break shape
      reader.at = at + ${key.byteLength}
      ${values[index]} = ${program.constant(read)}(reader, depthLeft)
      done++`
  })
  const body = `const { view, end } = reader
    let ${[...values, 'at'].join(', ')}, done = 0
    shape: if (count === ${keys.length}) {
      ${entries.join('\n')}
      return ${program.record(keys, values)}
    }
    const record = ${program.constant(recordOf)}(${program.constant(keys)}, [${values.join(', ')}], done)
    return ${program.constant(parts.readEntries)}(reader, record, count - done, depthLeft, slot)`
  return program.compile('reader, count, depthLeft, slot', body)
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
