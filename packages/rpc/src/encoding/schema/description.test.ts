import { createHash } from 'node:crypto'
import fc from 'fast-check'
import { expect, test } from 'vitest'
import { runs } from '../wire.fixture.js'
import { idOf } from './description.js'

test('an id hashes what JSON.stringify would write, whatever the text', () => {
  const units = fc.oneof(fc.nat(0xa0), fc.integer({ min: 0xd7fe, max: 0xe001 }), fc.constantFrom(0x2028, 0xdc00))
  const texts = fc.array(units).map((codes) => String.fromCharCode(...codes))
  fc.assert(
    fc.property(fc.array(fc.oneof(texts, fc.nat())), (tokens) => {
      expect(idOf(tokens)).toBe(
        `schema:${createHash('sha256').update(JSON.stringify(tokens)).digest('hex').slice(0, 16)}`,
      )
    }),
    runs(500),
  )
})
