import assert from 'node:assert'
import { ByteView } from '@rdma-rpc/core'
import fc from 'fast-check'
import { Packr } from 'msgpackr'
import { describe, expect, it } from 'vitest'
import { damaged, decode, encode, maxDepth, outcome, runs, TestSink } from '../wire.fixture.js'
import { smallMessageBytes } from './format.js'
import { readSmall } from './small-reader.js'
import { writeSmall } from './small-writer.js'
import { split } from './split.js'
import { unpackChecked, valueEncoding, writeSplit } from './value-encoding.js'
import { anyValues, plainValues } from './values.fixture.js'

const reference = new Packr({ useRecords: false, variableMapSize: true })
const direct = { decode: (memory, start, end) => readSmall(memory, start, end, maxDepth) }
const general = {
  encode: (value, sink) => writeSplit(split(value, sink), sink),
  decode: (memory, start, end) => unpackChecked(memory, start, end, false, maxDepth),
}

describe('the direct writer', () => {
  it('takes all plain data that is small, and writes the very bytes that msgpackr does', () => {
    fc.assert(
      fc.property(plainValues, (value) => {
        const sink = new TestSink()
        const expected = Buffer.from(reference.pack(value))
        assert.equal(writeSmall(value, sink), expected.length <= smallMessageBytes)
        if (sink.reserved !== undefined) assert.deepStrictEqual(sink.message, expected)
      }),
      runs(2000),
    )
  })

  it('never changes a message by being there', () => {
    fc.assert(
      fc.property(anyValues, (value) => {
        assert.deepStrictEqual(encode(valueEncoding, [value]), encode(general, [value]))
      }),
      runs(1000),
    )
  })

  it('hands over to msgpackr cleanly at every size around its limit', () => {
    const wide = Object.fromEntries(Array.from({ length: 17 }, (_, index) => [`k${index}`, index]))
    for (const tail of [0.5, 'y'.repeat(31), 'y'.repeat(63), '€'.repeat(60), wide, [[]]]) {
      for (let length = smallMessageBytes - 200; length < smallMessageBytes + 5; length++) {
        const value = ['x'.repeat(length), tail]
        const message = encode(valueEncoding, value)
        assert.deepStrictEqual(message, Buffer.from(reference.pack(value)))
        assert.deepStrictEqual(decode(valueEncoding, message), value)
      }
    }
  })

  it('does so with a side table too, whatever padding its binaries need', () => {
    for (let length = smallMessageBytes - 60; length < smallMessageBytes + 5; length++) {
      const value = { text: 'x'.repeat(length), odd: Uint8Array.of(1, 2, 3), floats: Float64Array.of(0.5) }
      assert.deepStrictEqual(encode(valueEncoding, value), encode(general, value))
    }
  })

  it('leaves out what a polluted prototype adds', () => {
    Object.prototype.injected = 1
    try {
      expect(encode(valueEncoding, { a: 1 }).toString('hex')).toBe('81a16101')
    } finally {
      delete Object.prototype.injected
    }
  })
})

describe('the direct reader', () => {
  it('reads what msgpackr writes, also at the very end of the memory', () => {
    const wideMaps = new Packr({ useRecords: false })
    fc.assert(
      fc.property(plainValues, fc.nat(40), (value, after) => {
        assert.deepStrictEqual(decode(direct, wideMaps.pack(value), after), value)
      }),
      runs(2000),
    )
  })

  it('agrees with checked msgpackr on damaged messages', () => {
    // The two may differ in how they replace bytes that are no UTF-8, or a byte order mark.
    const hasDamagedText = (result) =>
      /[\ufffd\ufeff]/.test(JSON.stringify(result, (_, part) => (typeof part === 'bigint' ? 0 : part)))
    fc.assert(
      fc.property(damaged(plainValues.map((value) => encode(valueEncoding, value))), (message) => {
        const ours = outcome(() => decode(direct, message))
        const theirs = outcome(() => decode(general, message))
        assert.equal('value' in ours, 'value' in theirs)
        if (!hasDamagedText(ours)) assert.deepStrictEqual(ours, theirs)
      }),
      runs(3000),
    )
  })

  it('tells apart more keys than its cache has slots, and keys that differ only in zeros', () => {
    const keys = [...Array.from({ length: 5000 }, (_, index) => `key-${index}`), '', '\0', '\0\0\0\0', 'a', 'a\0']
    for (const key of [...keys, ...keys]) {
      assert.deepStrictEqual(Object.keys(decode(direct, reference.pack({ [key]: 0 }))), [key])
    }
  })

  it('reads the forms that only other encoders write', () => {
    const message = Buffer.from('df00000001db0000000161dd00000002ca3f000000cb8000000000000000', 'hex')
    for (const reader of [direct, general]) {
      assert.deepStrictEqual(reader.decode(new ByteView(message), 0, message.length), { a: [0.5, -0] })
    }
  })
})
