import assert from 'node:assert'
import fc from 'fast-check'
import { describe, expect, it } from 'vitest'
import { maxObjects, maxValues } from '../allowance.js'
import { assertProportionate } from '../cost.fixture.js'
import { damaged, decode, encode, outcome, runs, shifting, source } from '../wire.fixture.js'
import { Kind } from './format.js'
import { valueEncoding } from './value-encoding.js'
import { anyValues, withSideTable } from './values.fixture.js'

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
    ['a record definition', 'd4724091a16101', /0xd4 is not allowed/],
    ['a timestamp', 'd6ff00000000', /0xd6 is not allowed/],
    ['an error extension', 'c70065', /0xc7 is not allowed/],
    ['inline binary', 'c40100', /0xc4 is not allowed/],
    ['the unused type', '91c1', /0xc1 is not allowed/],
    ['a number as a key', '810101', /key is no string/],
    ['__proto__ as a key', '81a95f5f70726f746f5f5f80', /__proto__/],
    ['__proto__ as a long key', '81da00095f5f70726f746f5f5f80', /__proto__/],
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

describe('a side table is refused', () => {
  it.each([
    ['that reaches for a prototype', {}, [Kind.asItIs, '__proto__', [Kind.asItIs, 'x', Kind.undefined]], 0],
    ['that reaches for a length', [1], [Kind.asItIs, 'length', Kind.date], 0],
    ['that names a missing member', [null], [Kind.asItIs, 1, Kind.undefined], 0],
    ['that reaches into a region', [24], [Kind.asItIs, 0, Kind.region, 0, [Kind.asItIs, 'id', Kind.date]], 24],
    ['that converts a value twice', [[]], [Kind.asItIs, 0, [Kind.set], 0, [Kind.set]], 0],
    ['of an unknown kind', 8, 99, 8],
    ['whose data is missing', 9, Kind.buffer, 8],
    ['whose data has a negative length', -8, Kind.buffer, 8],
    ['whose data is no whole number of elements', 6, Kind.firstTypedArray + 7, 6],
    ['whose region is too short', 8, Kind.region, 8],
    ['whose map has a key without a value', [1], [Kind.map], 0],
    ['whose bigint is no number', ' 12', Kind.bigint, 0],
  ])('%s', (_, body, patch, dataBytes) => {
    expect(() => decode(valueEncoding, withSideTable(body, patch, dataBytes))).toThrow(refusal(/does not fit/))
  })

  it('that leaves data over', () => {
    expect(() => decode(valueEncoding, withSideTable(4, Kind.buffer, 8))).toThrow(refusal(/bytes follow/))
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

  it('random side tables', () => {
    const leaves = fc.oneof(
      fc.nat(28),
      fc.constant(Kind.table),
      fc.constantFrom(null, 'a', 'b', 'length', '__proto__', 'constructor', 32),
    )
    const { tree } = fc.letrec((tie) => ({
      tree: fc.oneof(
        { maxDepth: 3 },
        leaves,
        fc.array(tie('tree'), { maxLength: 5 }),
        fc.record({ a: tie('tree'), b: tie('tree') }, { noNullPrototype: true }),
      ),
    }))
    fc.assert(
      fc.property(tree, tree, fc.nat(32), (body, patch, dataBytes) =>
        assertHarmless(withSideTable(body, patch, dataBytes)),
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
        assertHarmless(message, () => valueEncoding.decode(shifting(message, edits), 0, message.length, false, source))
        assert.deepStrictEqual(decode(valueEncoding, message), value)
      }),
      runs(1000),
    )
  })
})
