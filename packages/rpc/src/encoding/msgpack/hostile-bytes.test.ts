import assert from 'node:assert'
import fc from 'fast-check'
import { describe, expect, it } from 'vitest'
import { assertProportionate } from '../cost.fixture.js'
import { maxObjects, maxValues } from '../limits.js'
import { damaged, decode, decodeFrom, encode, outcome, runs, shifting } from '../wire.fixture.js'
import { valueEncoding } from './value-encoding.js'
import { anyValues } from './values.fixture.js'

const ballast = encode(valueEncoding, 'x'.repeat(3000))
const messages = anyValues.map((value) => encode(valueEncoding, value))
const afterBallast = (message) => Buffer.concat([Buffer.of(0x92), ballast, message])
const codeFor = (text) => (/nests too deeply/.test(text) ? 'RESOURCE_EXHAUSTED' : 'INVALID_ARGUMENT')
const refusal = (text) => expect.objectContaining({ code: codeFor(text), message: expect.stringMatching(text) })

/** It is refused as malformed, or gives a value that could itself have been sent. Either way it costs little. */
function assertHarmless(message, read = () => decode(valueEncoding, message)) {
  const result = outcome(read)
  assertProportionate(valueEncoding, message)
  if ('code' in result) assert.match(result.code, /^(INVALID_ARGUMENT|RESOURCE_EXHAUSTED)$/)
  else encode(valueEncoding, result.value)
  assert.deepStrictEqual(Object.keys(Object.prototype), [])
}

describe('malformed MessagePack is refused, in a small message and in a large one', () => {
  it.each([
    ['an array that claims 4 billion members', 'ddffffffff', /ends within/],
    ['a map that claims 4 billion entries', 'dfffffffffa16100', /ends within/],
    ['a string that claims 4 GiB', 'dbffffffff61', /ends within/],
    ['a number cut short', 'cb0000', /ends within/],
    ['a second value', '0101', /bytes follow/],
    ["a record definition of msgpackr's", 'd47240', /type 114 is unknown/],
    ['an extension that claims 4 GiB', 'c9ffffffff10', /ends within/],
    ['the unused type', '91c1', /no type 0xc1/],
    ['a timestamp of two bytes', 'd5ff0000', /does not fit/],
    ['an empty bigint', 'c70001', /does not fit/],
    ['half a unit of UTF-16', 'd40361', /does not fit/],
    ['no whole number of elements', 'd5170000', /does not fit/],
    ['a region that is too short', 'd60500000000', /does not fit/],
    ['a block without an attachment', 'd40e00', /does not fit/],
    ['an attachment that is missing', 'c705061000000000', /did not come with it/],
    ['a run of an unknown kind', 'd4040d', /run of numbers/],
    ['a run that ends within a number', 'd5041300', /run of numbers/],
    ['a tag that is not first', '9200d40003', /does not fit/],
    ['an unknown tag', '91d40009', /tag does not fit/],
    ['a Map whose key has no value', '92d4000201', /tag does not fit/],
    ['a bare object whose key is a number', '93d400040101', /tag does not fit/],
    ['a tensor of an unknown type', 'd5076300', /does not fit/],
    ['a tensor that ends within its dims', 'd5070101', /does not fit/],
    ['a tensor with too little data', 'c7070701010200000009', /must have 2 elements, not 1/],
    ['deep nesting', `${'91'.repeat(1000)}00`, /nests too deeply/],
  ])('%s', (_, hex, text) => {
    const message = Buffer.from(hex, 'hex')
    expect(() => decode(valueEncoding, message)).toThrow(refusal(text))
    expect(() => decode(valueEncoding, afterBallast(message))).toThrow(refusal(text))
  })

  it.each([
    ['objects', maxObjects, 0x80],
    ['values', maxValues, 0x00],
  ])('a message of too many %s', (_, count, token) => {
    const message = Buffer.alloc(5 + count, token)
    message[0] = 0xdd
    message.writeUInt32BE(count, 1)
    expect(() => decode(valueEncoding, message)).toThrow(refusal(/too many values/))
  })
})

describe('fuzzing', () => {
  it('random bytes', () => {
    fc.assert(
      fc.property(fc.uint8Array({ maxLength: 24 }), (message) => {
        assertHarmless(message)
        assertHarmless(afterBallast(message))
      }),
      runs(3000),
    )
  })

  it('damaged messages', () => {
    fc.assert(
      fc.property(damaged(messages), (message) => assertHarmless(message)),
      runs(3000),
    )
  })

  it('random extensions', () => {
    fc.assert(
      fc.property(fc.integer({ min: -1, max: 28 }), fc.array(fc.nat(24), { maxLength: 24 }), (type, data) =>
        assertHarmless(Buffer.of(0xc7, data.length, type, ...data)),
      ),
      runs(3000),
    )
  })

  it('bytes that change while they are read, which leave no trace in later messages', () => {
    const changes = fc.array(fc.tuple(fc.nat(), fc.nat(255)), { minLength: 1 })
    fc.assert(
      fc.property(anyValues, changes, (inner, edits) => {
        const value = { first: 1, second: inner }
        const message = encode(valueEncoding, value)
        assertHarmless(message, () => decodeFrom(valueEncoding, shifting(message, edits), message.length))
        assert.deepStrictEqual(decode(valueEncoding, message), value)
      }),
      runs(1000),
    )
  })
})
