import assert from 'node:assert'
import { execFileSync } from 'node:child_process'
import fc from 'fast-check'
import { describe, expect, it } from 'vitest'
import { assertProportionate, heapBytesPerByte, retainedBy } from '../cost.fixture.js'
import { maxCollisions, maxHashedLength } from '../limits.js'
import { decode, encode, roundTrip, runs } from '../wire.fixture.js'
import { hash32, hash64 } from './collisions.js'
import { valueEncoding } from './value-encoding.js'

const many = (length, make) => Array.from({ length }, (_, index) => make(index))
const grid = (make) => many(40, (row) => many(127, (column) => make(127 * row + column)))
const exhausted = (text) =>
  expect.objectContaining({ code: 'RESOURCE_EXHAUSTED', message: expect.stringMatching(text) })

describe('the heap that a value takes is in proportion to its bytes', () => {
  it.each([
    ['empty objects', () => ({})],
    ['empty arrays', () => []],
    ['objects with a low index', () => ({ 4: 0 })],
    ['objects with a higher index', () => ({ 9: 0 })],
    ['objects with indices far apart', () => ({ 0: 0, 1000: 0, 2000: 0, 3000: 0 })],
    ['objects that each have a key of their own', (index) => ({ [`k${index.toString(36)}`]: 0 })],
    ['objects without a prototype', () => Object.create(null)],
    ['the same with an index', () => Object.assign(Object.create(null), { 1023: 0 })],
    ['objects with a reserved key and an index', () => ({ constructor: 0, 1023: 0 })],
    ['maps', () => new Map()],
    ['sets', () => new Set()],
    ['dates', () => new Date(0)],
    ['typed arrays', () => new Float32Array(0)],
    ['buffers', () => Buffer.alloc(0)],
  ])('for %s', (_, make) => {
    const message = encode(valueEncoding, grid(make))
    expect(retainedBy(() => decode(valueEncoding, message)) / message.length).toBeLessThan(heapBytesPerByte)
    assertProportionate(valueEncoding, message)
  })

  it('for counts by HTTP status, which take at most twice what JSON.parse needs', () => {
    const text = JSON.stringify(many(10_000, () => ({ 200: 7, 404: 1 })))
    const message = encode(valueEncoding, JSON.parse(text))
    expect(retainedBy(() => decode(valueEncoding, message))).toBeLessThan(2 * retainedBy(() => JSON.parse(text)))
  })

  it('for arrays that each announce the rest of the message', () => {
    const message = Buffer.alloc(100_000)
    for (let at = 0; at < 5 * 30; at += 5) message.writeUInt32BE(90_000, message.writeUInt8(0xdd, at))
    assertProportionate(valueEncoding, message)
    expect(() => decode(valueEncoding, Buffer.concat([message.subarray(0, 10), Buffer.alloc(90_000, 0xc1)]))).toThrow(
      /ends within/,
    )
  })

  it('for objects with any indices, which come back as they went', () => {
    const indices = fc.oneof(fc.nat(40), fc.nat(5000), fc.constantFrom(2 ** 32 - 2, 2 ** 32 - 1, 1.5, '01', '1e3', 'a'))
    fc.assert(
      fc.property(fc.array(indices), (keys) => {
        const value = Object.fromEntries(keys.map((key, index) => [key, index]))
        assert.deepStrictEqual(Object.entries(roundTrip(valueEncoding, value)), Object.entries(value))
        assertProportionate(valueEncoding, encode(valueEncoding, value))
      }),
      runs(300),
    )
  })
})

describe('keys that V8 would compare each with each are refused', () => {
  const count = maxCollisions + 1
  function colliding(make, hash) {
    const keys = []
    for (let index = 1; keys.length < count; index++) if (hash(make(index)) % 128 === 0) keys.push(make(index))
    return keys
  }
  const bitsOf = (number) => new BigUint64Array(Float64Array.of(number).buffer)[0]
  const longKeys = many(count, (index) => String(index).padStart(maxHashedLength + 1, 'x'))

  it.each([
    ['bigints with the same low 64 bits', many(count, (index) => BigInt(index) << 64n)],
    ['chosen bigints', colliding(BigInt, hash64)],
    ['chosen integers', colliding(Number, hash32)],
    [
      'chosen floats',
      colliding(
        (index) => index + 0.5,
        (key) => hash64(bitsOf(key)),
      ),
    ],
    ['long strings of one length', longKeys],
  ])('%s', (_, keys) => {
    for (const collect of [(some) => new Set(some), (some) => new Map(some.map((key) => [key, 0]))]) {
      expect(() => roundTrip(valueEncoding, collect(keys))).toThrow(exhausted(/have the same hash/))
      expect(roundTrip(valueEncoding, collect(keys.slice(1))).size).toBe(maxCollisions)
    }
  })

  it('long property names, even in separate objects', () => {
    const objects = longKeys.map((key) => ({ [key]: 0 }))
    expect(() => roundTrip(valueEncoding, objects)).toThrow(exhausted(/keys of more than 16383 characters/))
    expect(roundTrip(valueEncoding, objects.slice(1))).toHaveLength(maxCollisions)
  })

  it.each([
    ['integers', (index) => index * 4096],
    ['times', (index) => 1.7e12 + index * 1000],
    ['bigints', (index) => BigInt(index) << 32n],
  ])('but not regular %s', (_, make) => {
    expect(roundTrip(valueEncoding, new Set(many(50_000, make))).size).toBe(50_000)
  })
})

it('a key that a frozen Object.prototype has too arrives as data', () => {
  const program = `
    import { valueEncoding } from ${JSON.stringify(new URL('../../../dist/encoding/index.js', import.meta.url))}
    import { codecOf } from ${JSON.stringify(new URL('../../../dist/encoding/codec.js', import.meta.url))}
    Object.freeze(Object.prototype)
    const codec = codecOf(valueEncoding)
    console.log(JSON.stringify(codec.decode(codec.encode({ toString: 1, valueOf: 'long enough' }))))`
  const printed = execFileSync(process.execPath, ['--input-type=module'], { input: program })
  expect(JSON.parse(printed)).toEqual({ toString: 1, valueOf: 'long enough' })
})
