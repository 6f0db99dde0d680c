// An array of objects with the same keys travels as a table: one map that has an array for each key.
import { maxValues } from '../allowance.js'
import { malformed } from '../faults.js'
import { Program } from '../program.js'
import { isOrdinaryKey, recordOf, startsWithDigit } from '../record-builder.js'
import { isPlainText } from './format.js'
import { ShapeCache } from './shape-cache.js'

export const minRows = 4
/** With one column, tables in tables could make many objects of each byte. */
const minColumns = 2
const maxColumns = 128

export type Columns = Record<string, unknown[]>

const isOwn = Object.prototype.hasOwnProperty

function isRow(item: unknown): item is Record<string, unknown> {
  return (
    typeof item === 'object' &&
    item !== null &&
    Object.getPrototypeOf(item) === Object.prototype &&
    !Array.isArray(item)
  )
}

/** How many cells the array would have as a table, going by its first item. */
export function estimateCells(items: readonly unknown[]): number {
  const first = items[0]
  return isRow(first) ? Object.keys(first).length * items.length : 0
}

/** Returns undefined unless all items are plain objects that have the same keys in the same order. */
export function columnsOf(items: readonly unknown[]): Columns | undefined {
  const { length } = items
  const first = items[0]
  if (!isRow(first)) return undefined
  const keys = Object.keys(first)
  if (keys.length < minColumns || keys.length > maxColumns || keys.length * length > maxValues) return undefined
  if (!keys.every((key) => isOrdinaryKey(key) && isPlainText(key))) return undefined
  const cells = keys.map(() => new Array<unknown>(length))
  for (let index = 0; index < length; index++) {
    const row = items[index]
    if (!isRow(row)) return undefined
    let column = 0
    // In this form V8 reads keys and values straight from the object's shape.
    for (const key in row) {
      if (!isOwn.call(row, key)) continue
      if (key !== keys[column]) return undefined
      const target = cells[column++] as unknown[]
      target[index] = row[key]
    }
    if (column !== keys.length) return undefined
  }
  return recordOf(keys, cells) as Columns
}

type RowMaker = (columns: readonly unknown[][], length: number) => object[]

const maxShapeKeyLength = 64
const shapes = new ShapeCache<{ readonly keys: readonly string[]; readonly makeRows: RowMaker }>()

/** The reverse of `columnsOf`, for a table from a peer. `count` is told the number of rows before they are made. */
export function rowsOf(table: unknown, count: (rows: number) => void): object[] {
  if (!isRow(table)) throw badTable()
  const keys = Object.keys(table)
  const columns = Object.values(table) as unknown[][]
  const length = columns[0]?.length ?? 0
  if (keys.length < minColumns || keys.length > maxColumns || keys.some(startsWithDigit)) throw badTable()
  if (!columns.every((column) => Array.isArray(column) && column.length === length)) throw badTable()
  count(length)
  const makeRows = rowMakerFor(keys, length)
  if (makeRows !== undefined) return makeRows(columns, length)
  return Array.from({ length }, (_, index) =>
    recordOf(
      keys,
      columns.map((column) => column[index]),
    ),
  )
}

function rowMakerFor(keys: readonly string[], rows: number): RowMaker | undefined {
  let hash = 0
  for (const key of keys) hash = Math.imul(hash, 31) ^ (key.length << 8) ^ key.charCodeAt(0)
  const known = shapes.get(hash)
  if (known?.keys.length === keys.length && keys.every((key, at) => key === known.keys[at])) return known.makeRows
  if (keys.some((key) => key.length > maxShapeKeyLength) || !shapes.pay(hash, keys.length * rows)) return undefined
  const makeRows = generateRowMaker(keys)
  shapes.set(hash, makeRows && { keys, makeRows })
  return makeRows
}

function generateRowMaker(keys: readonly string[]): RowMaker | undefined {
  const program = new Program()
  const row = program.record(
    keys,
    keys.map((_, column) => `column${column}[index]`),
  )
  const body = `${keys.map((_, column) => `const column${column} = columns[${column}]`).join('\n')}
    const rows = new Array(length)
    for (let index = 0; index < length; index++) rows[index] = ${row}
    return rows`
  return program.compile(program.function('columns, length', body))
}

function badTable(): Error {
  return malformed('a table in it does not fit its columns')
}
