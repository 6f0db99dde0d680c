// The kinds of docs/protocol/encodings.md, written from that page.
// A failure here is a break of the protocol. Mend the code, not the bytes.
import { readFileSync } from 'node:fs'
import { expect, test } from 'vitest'
import { decode, encode } from '../wire.fixture.js'
import { valueEncoding } from './value-encoding.js'

const vectors = JSON.parse(readFileSync(new URL('../../../../../docs/protocol/vectors/values.json', import.meta.url)))
const hexOf = (kind) => vectors.find((vector) => vector.kind === kind).hex.replaceAll(' ', '')

function expectPinned(kind, value) {
  const hex = hexOf(kind)
  expect(encode(valueEncoding, value).toString('hex')).toBe(hex)
  const decoded = decode(valueEncoding, Buffer.from(hex, 'hex'))
  expect(decoded).toEqual(value)
  expect(Object.getPrototypeOf(decoded)).toBe(Object.getPrototypeOf(value))
}

test.each([
  [1, [undefined]],
  [2, -0],
  [3, -(0xabn << 64n)],
  [4, 'a\ud800'],
  [5, new Date(1000)],
  [6, new Map([[1, 2]])],
  [7, new Set([1])],
  [8, JSON.parse('{"__proto__":1}')],
  [9, Object.assign(Object.create(null), { a: 1 })],
  [11, Uint8Array.of(1, 2).buffer],
  [12, new DataView(Uint8Array.of(1, 2).buffer)],
  [13, Buffer.of(1, 2)],
  [16, Uint8Array.of(254)],
  [17, Uint8ClampedArray.of(254)],
  [18, Int8Array.of(-2)],
  [19, Uint16Array.of(0x0102)],
  [20, Int16Array.of(-2)],
  [21, Uint32Array.of(0x01020304)],
  [22, Int32Array.of(-2)],
  [23, Float32Array.of(1)],
  [24, Float64Array.of(1)],
  [25, BigUint64Array.of(0x0102n)],
  [26, BigInt64Array.of(-2n)],
])('kind %i is written and read as version 1 specifies', expectPinned)

test('kind 27 is a Float16Array, or an error that names it where Node has none', () => {
  if (globalThis.Float16Array) expectPinned(27, globalThis.Float16Array.of(1))
  else expect(() => decode(valueEncoding, Buffer.from(hexOf(27), 'hex'))).toThrow('Float16Array')
})
