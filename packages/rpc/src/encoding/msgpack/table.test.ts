import assert from 'node:assert'
import fc from 'fast-check'
import { describe, expect, it, vi } from 'vitest'
import { assertProportionate, heapBytesPerByte, retainedBy } from '../cost.fixture.js'
import { borrowAboveBytes } from '../encoding.js'
import { Program } from '../program.js'
import { damaged, decode, encode, maxDepth, outcome, runs, TableSink } from '../wire.fixture.js'
import { Kind } from './format.js'
import { cellsToEarnCode } from './shape-cache.js'
import { split } from './split.js'
import { packHead, valueEncoding } from './value-encoding.js'
import { anyValues, withSideTable } from './values.fixture.js'
import { withoutTables } from './without-tables.js'

const many = (length, make) => Array.from({ length }, (_, index) => make(index))
const record = (model) => fc.record(model, { noNullPrototype: true })
const row = record({ id: fc.nat(), any: anyValues, inner: record({ a: anyValues, b: fc.boolean() }) })
const pages = fc.array(fc.oneof({ arbitrary: row, weight: 30 }, anyValues), { minLength: 4, maxLength: 6 })
const tabled = fc.oneof(
  pages,
  record({ before: anyValues, pages: fc.array(record({ pages, n: fc.nat() }), { maxLength: 5 }) }),
)

/** Even a small message, which the direct writer would send as rows. */
function asTables(value) {
  const sink = new TableSink()
  const parted = split(value, sink)
  parted.binaries.commit([packHead(parted)], sink)
  return sink
}

describe('rows', () => {
  it('come back as they went, as tables and for a peer that takes none', () => {
    fc.assert(
      fc.property(tabled, (value) => {
        const { message } = asTables(value)
        assert.deepStrictEqual(decode(valueEncoding, message), value)
        assert.deepStrictEqual(decode(valueEncoding, withoutTables(message)), value)
      }),
      runs(300),
    )
  })

  it('are laid out as the protocol page says', () => {
    const rows = [1, 2, 3, undefined].map((n, id) => ({ id, n }))
    const hex = 'c1000000 19000000 92 82 a26964 9400010203 a16e 94010203c0 93 20 a16e 93000301'.replaceAll(' ', '')
    expect(asTables(rows).message.toString('hex')).toBe(hex)
  })

  it('name their keys once, and are plain MessagePack again without tables', () => {
    const rows = many(100, (id) => ({ id, address: { city: 'Rome', zip: id } }))
    const message = encode(valueEncoding, rows, new TableSink())
    expect(message.toString('latin1').match(/city/g)).toHaveLength(1)
    expect(withoutTables(message)).toEqual(encode(valueEncoding, rows))
  })

  it('keep their large arrays borrowed without tables too', () => {
    const rows = many(4, (id) => ({
      id,
      small: Uint8Array.of(id),
      large: new Float64Array(borrowAboveBytes / 8 + 1).fill(id),
    }))
    const [first, ...rest] = asTables(rows).parts
    expect(rest[0].buffer).toBe(rows[0].large.buffer)
    assert.deepStrictEqual(decode(valueEncoding, Buffer.concat([withoutTables(first), ...rest])), rows)
  })

  it.each([
    ['another order', { b: 1, a: 2 }],
    ['a key less', { a: 1 }],
    ['a key more', { a: 1, b: 2, c: 3 }],
    ['no prototype', Object.assign(Object.create(null), { a: 1, b: 2 })],
  ])('stay rows if one has %s', (_, odd) => {
    const rows = [...many(60, (a) => ({ a, b: a })), odd]
    expect(encode(valueEncoding, rows, new TableSink())).toEqual(encode(valueEncoding, rows))
  })

  it('are refused with the path of the row, and nest as deeply as ever', () => {
    const send = (last) =>
      encode(valueEncoding, [...many(60, (a) => ({ a, b: { c: 0, d: 0 } })), last], new TableSink())
    expect(() => send({ a: 0, b: { c: 0, d: () => {} } })).toThrow('value[60].b.d: it is a function')
    const nested = (levels) => many(levels, () => 0).reduce((inner) => [inner], 0)
    expect(decode(valueEncoding, send({ a: 0, b: { c: 0, d: nested(maxDepth - 3) } }))).toHaveLength(61)
    expect(() => send({ a: 0, b: { c: 0, d: nested(maxDepth - 2) } })).toThrow(/nests more than/)
  })
})

describe("a peer's table", () => {
  it.each([
    [[[1], [2]]],
    [{ a: [1] }],
    [{ a: [1], b: [] }],
    [{ a: 'x', b: 'y' }],
    [{ a: [1], 1023: [1] }],
    [Object.fromEntries(many(129, (index) => [`k${index}`, [0]]))],
  ])('is refused if it is malformed (%#)', (table) => {
    expect(() => decode(valueEncoding, withSideTable(table, [Kind.table]))).toThrow(/table in it does not fit/)
  })

  it('costs little, however it is nested or damaged', () => {
    const message = asTables(many(2000, () => many(25, () => 0).reduce((a) => ({ a, b: 0 }), 0))).message
    expect(retainedBy(() => decode(valueEncoding, message)) / message.length).toBeLessThan(heapBytesPerByte)
    fc.assert(
      fc.property(damaged(pages.map((page) => asTables(page).message)), (bytes) => {
        assertProportionate(valueEncoding, bytes)
        const result = outcome(() => decode(valueEncoding, bytes))
        if ('value' in result) encode(valueEncoding, result.value)
      }),
      runs(400),
    )
  })

  it('gets generated code once it has paid for it, and its keys stay data there', () => {
    const keys = ['"]);throw 1;//', 'toString']
    const table = Object.fromEntries(keys.map((key) => [key, many(cellsToEarnCode / 8, () => 1)]))
    const compile = vi.spyOn(Program.prototype, 'compile')
    for (let message = 1; message <= 6; message++) {
      expect(Object.keys(decode(valueEncoding, withSideTable(table, [Kind.table]))[9])).toEqual(keys)
      expect(compile).toHaveBeenCalledTimes(message < 4 ? 0 : 1)
    }
    compile.mockRestore()
  })
})
