// The record layout of docs/protocol/encodings.md, written from that page.
// A failure here is a break of the protocol. Mend the code, not the bytes.
import { expect, test } from 'vitest'
import { decode, encode } from '../wire.fixture.js'
import { parseDescription } from './description.js'
import { coders, list } from './schemas.fixture.js'

const example = 'list struct 5 id u16 name string note optional string state enum 2 open paid data bytes'
const typeOf = (text) => parseDescription(text.split(' ').map((token) => (/^\d+$/.test(token) ? Number(token) : token)))
const bytesOf = (text) => Buffer.from(text.replaceAll(' ', ''), 'hex')

test.each([
  [
    example,
    [{ id: 7, name: 'Zoë', note: '山', state: 'paid', data: Uint8Array.of(1, 2) }],
    '12000000 01 0700 065a6feb 010300715c 01 00 000000000000 c1000000 07000000 9291029300001000 0102',
  ],
  ['optional u8', undefined, '05000000 00'],
  ['struct 2 at date none struct 0', { at: new Date(2), none: {} }, '0d000000 0000000000000040 00'],
  ['dict i16', { a: -2 }, '09000000 01 0261 feff'],
  ['union 2 a bool b string', { case: 'b', value: '😀' }, '0a000000 01 05 3dd800de'],
  ['list bool', Array(255).fill(true), `08010000 ffff000000 ${'01'.repeat(255)}`],
  ['list value', [null, 'a'], '07000000 02 00 00 00 92c0a161'],
])('%s is written and read as specified', (description, value, hex) => {
  for (const create of Object.values(coders)) {
    const coder = create(typeOf(description))
    expect(encode(coder, value)).toEqual(bytesOf(hex))
    expect(decode(coder, bytesOf(hex))).toStrictEqual(value)
  }
})

test('a reader takes the forms that only other senders write', () => {
  for (const create of Object.values(coders)) {
    const message = bytesOf('0e000000 ff01000000 07 03 00 6100')
    expect(decode(create(typeOf('list optional string')), message)).toEqual(['a'])
  }
})

test('the id is the hash of the description', () => {
  expect(list('string').id).toBe('schema:80c2f9df368a10a4')
})
