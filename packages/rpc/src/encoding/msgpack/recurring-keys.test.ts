import { ByteView } from '@rdma-rpc/core'
import fc from 'fast-check'
import { Packr } from 'msgpackr/index-no-eval'
import { afterEach, describe, expect, it, vi } from 'vitest'
import { Program } from '../program.js'
import { damaged, decode, decodeFrom, encode, outcome, roundTrip, runs } from '../wire.fixture.js'
import { cellsToEarnCode } from './shape-cache.js'
import { valueEncoding } from './value-encoding.js'

const packr = new Packr({ useRecords: false, variableMapSize: true })
const many = (length, make) => Array.from({ length }, (_, index) => make(index))

afterEach(() => vi.restoreAllMocks())

/** Decodes such objects until their keys have generated code. */
function teach(sample) {
  const compile = vi.spyOn(Program.prototype, 'compile')
  const message = packr.pack(many(cellsToEarnCode, () => sample))
  for (let round = 0; round < 64 && compile.mock.calls.length === 0; round++) decode(valueEncoding, message)
  expect(compile).toHaveBeenCalled()
  compile.mockRestore()
}

describe('an object whose first key has generated code', () => {
  const sample = { id: 1, name: 'a', x: 0.5, "it's\\long`${enough}": null }

  it('arrives as it was sent, whichever of its other keys and values differ', () => {
    teach(sample)
    const key = fc.constantFrom(...Object.keys(sample), 'nam', 'namf', 'y', '7', 'toString', 'é')
    const value = fc.oneof(fc.integer(), fc.nat(70_000), fc.double(), fc.string({ maxLength: 40 }), fc.constant(sample))
    const other = fc.array(fc.tuple(key, value), { minLength: 3, maxLength: 4 })
    const property = fc.property(value, fc.nat(4), other, (first, kept, rest) => {
      const keptEntries = Object.keys(sample).map((name) => [name, first])
      const sent = Object.fromEntries([...keptEntries.slice(0, kept + 1), ...rest.slice(kept)])
      const received = roundTrip(valueEncoding, sent)
      expect(received).toStrictEqual(sent)
      expect(Object.keys(received)).toEqual(Object.keys(sent))
    })
    fc.assert(property, runs(1000))
  })

  it('is refused when it is cut short, and is what other readers find when it is damaged', () => {
    const shape = { damaged: 300, text: 'abc', nested: { x: 1.5 } }
    teach(shape)
    const message = encode(valueEncoding, shape)
    for (let length = 1; length < message.length; length++) {
      expect(() => decode(valueEncoding, message.subarray(0, length))).toThrow(/ends within/)
    }
    const property = fc.property(damaged(fc.constant(message)), (bytes) => {
      const found = outcome(() => decode(valueEncoding, bytes))
      if ('value' in found && bytes[0] === message[0] && bytes.every((byte, at) => byte < 0x80 || byte === message[at]))
        expect(found.value).toEqual(packr.unpack(bytes))
    })
    fc.assert(property, runs(1000))
  })
})

it('the deepest value that may be allowed fits the stack, though each level misses its generated code', () => {
  const wide = (second, value) => ({ wide: 0, [second]: value, ...Object.fromEntries(many(30, (at) => [`k${at}`, 0])) })
  teach(wide('taught', 0))
  const level = packr.pack(wide('other', null))
  const hole = level.indexOf(0xc0)
  const [before, after] = [level.subarray(0, hole), level.subarray(hole + 1)]
  const message = Buffer.concat([...many(999, () => before), level, ...many(999, () => after)])
  const received = decodeFrom(valueEncoding, new ByteView(message), message.length, { maxDepth: 1000 })
  let depth = 0
  for (let value = received; value !== null; value = value.other) depth++
  expect(depth).toBe(1000)
})

it('keys that never recur are seldom compiled', () => {
  const compile = vi.spyOn(Program.prototype, 'compile')
  const objects = many(32 * cellsToEarnCode, (index) => ({ same: 0, [`k${index}`]: 0 }))
  expect(decode(valueEncoding, packr.pack(objects))).toHaveLength(objects.length)
  expect(compile.mock.calls.length).toBeLessThanOrEqual(7)
})

it('any MessagePack library reads the keys, past as many as the writer remembers', () => {
  for (let index = 0; index < 5000; index++) {
    const sent = { [`k${index}`.padEnd(index % 40, '-')]: 1, '': 2, [index % 2 ? 'odd' : 'é']: 3 }
    expect(packr.unpack(encode(valueEncoding, sent))).toEqual(sent)
  }
})
