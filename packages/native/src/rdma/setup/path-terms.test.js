import fc from 'fast-check'
import { expect, test } from 'vitest'
import { decodePathTerms, encodePathTerms } from './path-terms.js'

const token = '000102030405060708090a0b0c0d0e0f'

test.each([
  [{ kind: 'ask', cards: 4 }, '01 04'],
  [{ kind: 'join', token, id: 7 }, `03 00 ${token} 07000000`],
  [
    {
      kind: 'offer',
      token,
      addresses: [
        { address: '192.0.2.1', card: 0 },
        { address: 'fd00::1:2', card: 1 },
      ],
    },
    `02 02 ${token} 00 c0000201 81 fd000000000000000000000000010002`,
  ],
])('%j has its recorded bytes, and is read through padding', (terms, text) => {
  const recorded = Buffer.from(text.replaceAll(' ', ''), 'hex')
  expect(encodePathTerms(terms)).toEqual(recorded)
  expect(decodePathTerms(Buffer.concat([recorded], 178))).toEqual(terms)
  if (terms.kind !== 'ask') expect(decodePathTerms(recorded.subarray(0, -1))).toBeUndefined()
})

test('an offer keeps the addresses that fit', () => {
  const addresses = Array.from({ length: 12 }, (_, card) => ({ address: `fd00:1:2:3:4:5:6:${card + 1}`, card }))
  expect(decodePathTerms(encodePathTerms({ kind: 'offer', token, addresses })).addresses).toEqual(addresses.slice(0, 9))
})

test('any bytes decode to terms or to nothing', () => {
  const check = (kind, count, rest) => {
    expect([undefined, 'ask', 'offer', 'join']).toContain(decodePathTerms(Buffer.of(kind, count, ...rest))?.kind)
  }
  fc.assert(fc.property(fc.nat(4), fc.nat(12), fc.uint8Array({ maxLength: 176, size: 'max' }), check), { seed: 1 })
})
