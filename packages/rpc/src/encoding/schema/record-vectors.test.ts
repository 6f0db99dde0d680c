// The record layout of docs/protocol/encodings.md, written from that page.
// A failure here is a break of the protocol. Mend the code, not the bytes.
import { readFileSync } from 'node:fs'
import { expect, test } from 'vitest'
import { Tensor } from '../tensor/tensor.js'
import { decode, encode } from '../wire.fixture.js'
import { parseDescription } from './description.js'
import { coders, list } from './schemas.fixture.js'

const typeOf = (text) =>
  parseDescription(text.split(' ').map((token) => (/^-?\d+$/.test(token) ? Number(token) : token)))
const bytesOf = (text) => Buffer.from(text.replaceAll(' ', ''), 'hex')

const vectors = JSON.parse(readFileSync(new URL('../../../../../docs/protocol/vectors/records.json', import.meta.url)))
const values = [
  [{ id: 7, name: 'Zoë', note: '山', state: 'paid', data: Uint8Array.of(1, 2) }],
  undefined,
  { at: new Date(2), none: {} },
  { a: -2 },
  { case: 'b', value: '😀' },
  Array(255).fill(true),
  [null, 'a'],
  new Tensor('int8', Int8Array.of(-2), [1, 1]),
]

test.each(vectors.map(({ description, hex }, index) => [description.join(' '), values[index], hex]))(
  '%s is written and read as specified',
  (description, value, hex) => {
    for (const create of Object.values(coders)) {
      const coder = create(typeOf(description))
      expect(encode(coder, value)).toEqual(bytesOf(hex))
      expect(decode(coder, bytesOf(hex))).toStrictEqual(value)
    }
  },
)

test('a reader takes the forms that only other senders write', () => {
  for (const create of Object.values(coders)) {
    const message = bytesOf('ff01000000 07 03 00 6100')
    expect(decode(create(typeOf('list optional string')), message)).toEqual(['a'])
  }
})

test('the id is the hash of the description', () => {
  expect(list('string').id).toBe('schema:80c2f9df368a10a4')
})
