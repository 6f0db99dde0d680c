import assert from 'node:assert'
import fc from 'fast-check'
import { Packr } from 'msgpackr'
import { describe, expect, it } from 'vitest'
import { damaged, decode, encode, outcome, runs, TestSink } from '../wire.fixture.js'
import { smallMessageBytes, writeSmall } from './small-writer.js'
import { split } from './split.js'
import { packHead, valueEncoding } from './value-encoding.js'
import { anyValues, plainValues } from './values.fixture.js'

const reference = new Packr({ useRecords: false, variableMapSize: true })
const general = {
  encode(value, sink) {
    const parted = split(value, sink)
    parted.binaries.commit([packHead(parted)], sink)
  },
}

describe('the direct writer', () => {
  it('takes all plain data that is small, and writes the very bytes that msgpackr does', () => {
    fc.assert(
      fc.property(plainValues, (value) => {
        const sink = new TestSink()
        const expected = Buffer.from(reference.pack(value))
        assert(writeSmall(value, sink) || expected.length > smallMessageBytes - 16)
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

  it('does so with a side table too', () => {
    for (let length = smallMessageBytes - 60; length < smallMessageBytes + 5; length++) {
      const value = {
        text: 'x'.repeat(length),
        dates: [new Date(1), { at: new Date(2e12) }],
        none: undefined,
        odd: Uint8Array.of(1, 2, 3),
        floats: Float64Array.of(0.5),
      }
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

describe('the reader', () => {
  it('reads what msgpackr writes, also at the very end of the memory', () => {
    const wideMaps = new Packr({ useRecords: false })
    fc.assert(
      fc.property(plainValues, fc.nat(40), (value, after) => {
        assert.deepStrictEqual(decode(valueEncoding, wideMaps.pack(value), after), value)
      }),
      runs(2000),
    )
  })

  it('agrees with msgpackr on the damaged messages that it accepts', () => {
    // The two may differ in how they replace bytes that are no UTF-8, or a byte order mark.
    const hasDamagedText = (result) =>
      /[\ufffd\ufeff]/.test(JSON.stringify(result, (_, part) => (typeof part === 'bigint' ? 0 : part)))
    fc.assert(
      fc.property(damaged(plainValues.map((value) => encode(valueEncoding, value))), (message) => {
        const ours = outcome(() => decode(valueEncoding, message))
        if ('code' in ours || message.length === 0 || hasDamagedText(ours)) return
        assert.deepStrictEqual(ours.value, reference.unpack(message))
      }),
      runs(3000),
    )
  })

  it('tells apart more keys than its cache has slots, and keys that differ only in zeros', () => {
    const keys = [...Array.from({ length: 5000 }, (_, index) => `key-${index}`), '', '\0', '\0\0\0\0', 'a', 'a\0']
    for (const key of [...keys, ...keys]) {
      assert.deepStrictEqual(Object.keys(decode(valueEncoding, reference.pack({ [key]: 0 }))), [key])
    }
  })

  it('reads the forms that only other encoders write', () => {
    const message = Buffer.from('df00000001db0000000161dd00000002ca3f000000cb8000000000000000', 'hex')
    assert.deepStrictEqual(decode(valueEncoding, message), { a: [0.5, -0] })
  })
})
