// The kinds of docs/protocol/encodings.md, written from that page.
// A failure here is a break of the protocol. Mend the code, not the bytes.
import { expect, test } from 'vitest'
import { decode, encode } from '../wire.fixture.js'
import { valueEncoding } from './value-encoding.js'

/** A message that is one binary value: its length and kind, padding to offset 16, and the data. */
const binary = (length, kind, data) => `c1000000 03000000 92 ${length} ${kind} 0000000000 ${data}`

function expectPinned(value, text) {
  const hex = text.replaceAll(' ', '')
  expect(encode(valueEncoding, value).toString('hex')).toBe(hex)
  const decoded = decode(valueEncoding, Buffer.from(hex, 'hex'))
  expect(decoded).toEqual(value)
  expect(Object.getPrototypeOf(decoded)).toBe(Object.getPrototypeOf(value))
}

test.each([
  [1, [undefined], 'c1000000 07000000 92 91c0 93000001'],
  [2, -0, 'c1000000 03000000 92 c0 02'],
  [3, -(0xabn << 64n), `c1000000 16000000 92 b3 2d6162${'30'.repeat(16)} 03`],
  [4, 'a\ud800', binary('04', '04', '6100 00d8')],
  [5, new Date(1000), 'c1000000 05000000 92 cd03e8 05'],
  [6, new Map([[1, 2]]), 'c1000000 06000000 92 920102 9106'],
  [7, new Set([1]), 'c1000000 05000000 92 9101 9107'],
  [8, JSON.parse('{"__proto__":1}'), 'c1000000 0f000000 92 92 a95f5f70726f746f5f5f 01 9108'],
  [9, Object.assign(Object.create(null), { a: 1 }), 'c1000000 07000000 92 92a16101 9109'],
  [11, Uint8Array.of(1, 2).buffer, binary('02', '0b', '0102')],
  [12, new DataView(Uint8Array.of(1, 2).buffer), binary('02', '0c', '0102')],
  [13, Buffer.of(1, 2), binary('02', '0d', '0102')],
  [16, Uint8Array.of(254), binary('01', '10', 'fe')],
  [17, Uint8ClampedArray.of(254), binary('01', '11', 'fe')],
  [18, Int8Array.of(-2), binary('01', '12', 'fe')],
  [19, Uint16Array.of(0x0102), binary('02', '13', '0201')],
  [20, Int16Array.of(-2), binary('02', '14', 'feff')],
  [21, Uint32Array.of(0x01020304), binary('04', '15', '04030201')],
  [22, Int32Array.of(-2), binary('04', '16', 'feffffff')],
  [23, Float32Array.of(1), binary('04', '17', '0000803f')],
  [24, Float64Array.of(1), binary('08', '18', '000000000000f03f')],
  [25, BigUint64Array.of(0x0102n), binary('08', '19', '0201000000000000')],
  [26, BigInt64Array.of(-2n), binary('08', '1a', 'feffffffffffffff')],
])('kind %i is written and read as version 1 specifies', (_, value, hex) => expectPinned(value, hex))

test('kind 27 is a Float16Array, or an error that names it where Node has none', () => {
  const hex = binary('02', '1b', '003c')
  if (globalThis.Float16Array) expectPinned(globalThis.Float16Array.of(1), hex)
  else expect(() => decode(valueEncoding, Buffer.from(hex.replaceAll(' ', ''), 'hex'))).toThrow('Float16Array')
})
