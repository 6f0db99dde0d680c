import assert from 'node:assert'
import fc from 'fast-check'
import { describe, expect, it } from 'vitest'
import { borrowAboveBytes } from '../encoding.js'
import {
  damaged,
  decode,
  decodeOwned,
  detach,
  encode,
  outcome,
  roundTrip,
  runs,
  shifting,
  source,
  TestSink,
} from '../wire.fixture.js'
import { structOf as struct } from './builders.js'
import { leaves } from './leaves.js'
import { coders, names, flatValues as valuesOf } from './schemas.fixture.js'

const { generated: generatedCoder, interpreted: interpretedCoder } = coders
const layOut = (fields) => ({
  kind: 'struct',
  members: fields.map(([name, type]) => ({ name, type: leaves.get(type) })),
})
const cases = fc
  .uniqueArray(fc.tuple(names, fc.constantFrom(...Object.keys(valuesOf))), { selector: ([name]) => name })
  .chain((fields) =>
    fc.tuple(...fields.map(([, type]) => valuesOf[type])).map((values) => ({
      layout: layOut(fields),
      value: Object.fromEntries(fields.map(([name], index) => [name, values[index]])),
    })),
  )

describe.each([
  ['generated', generatedCoder],
  ['interpreted', interpretedCoder],
])('the %s coder', (_, create) => {
  const coderOf = (fields) => create(layOut(Object.entries(fields)))

  it('returns every value of every layout as it went, whatever the fields are called', () => {
    fc.assert(
      fc.property(cases, fc.nat(40), ({ layout, value }, after) => {
        const coder = create(layout)
        assert.deepStrictEqual(decode(coder, encode(coder, value), after), value)
      }),
      runs(700),
    )
  })

  it('writes the layout of the protocol page, with no stale byte as padding', () => {
    const coder = coderOf({ id: 'u16', key: 'string', at: 'f32[]' })
    expect(encode(coder, { id: 7, key: 'abc', at: new Float32Array([1]) }).toString('hex')).toBe(
      '0700' + '03000000' + '04000000' + '616263' + '000000' + '0000803f',
    )
  })

  it.each([
    ['bool', [0, 'true']],
    ['u8', [-1, 256, 1.5, Number.NaN, '1', 1n]],
    ['u16', [-1, 65536]],
    ['u32', [-1, 2 ** 32, Number.POSITIVE_INFINITY]],
    ['i8', [-129, 128, 2 ** 32]],
    ['i16', [-32769, 32768]],
    ['i32', [-(2 ** 31) - 1, 2 ** 31]],
    ['u64', [-1n, 2n ** 64n, 1]],
    ['i64', [-(2n ** 63n) - 1n, 2n ** 63n]],
    ['f32', [3.5e38, -1e39, '1']],
    ['f64', [1n, Object(1)]],
    ['string', [1, 'a\ud800', Object('a')]],
    ['bytes', [[1], 'a', new Int8Array(1), new ArrayBuffer(1), detach(new Uint8Array(1))]],
    ['f32[]', [[1], new Float64Array(1), detach(new Float32Array(1))]],
  ])('refuses what does not fit %s, by the name of the field', (type, misfits) => {
    const coder = coderOf({ first: 'u8', second: type })
    for (const second of [...misfits, undefined, null]) {
      const sink = new TestSink()
      expect(() => coder.encode({ first: 1, second }, sink)).toThrow(
        expect.objectContaining({
          code: 'INVALID_ARGUMENT',
          message: expect.stringMatching(/value\.second: it must be/),
        }),
      )
      expect(sink.reserved).toBeUndefined()
    }
  })

  it('refuses what is no object', () => {
    for (const value of [null, undefined, 5]) expect(() => encode(coderOf({}), value)).toThrow(/takes an object/)
  })

  it('reads each getter once, before it reserves', () => {
    const sink = new TestSink()
    const seen = []
    const coder = coderOf({ text: 'string' })
    coder.encode(Object.defineProperty({}, 'text', { get: () => String(seen.push(sink.reserved)) }), sink)
    expect(seen).toEqual([undefined])
    expect(decode(coder, sink.message)).toEqual({ text: '1' })
  })

  it('borrows a large array, and leaves it in an owned message', () => {
    const coder = coderOf({ flag: 'bool', name: 'string', small: 'bytes', large: 'f64[]' })
    const large = Float64Array.from({ length: borrowAboveBytes / 8 + 1 }, (_, index) => index)
    const sent = { flag: true, name: 'é', small: new Uint8Array([1, 2]), large }
    const sink = new TestSink()
    coder.encode(sent, sink)
    expect(sink.parts.map((part) => part.buffer === large.buffer)).toEqual([false, true])
    const { value, buffer } = decodeOwned(coder, sink.message)
    assert.deepStrictEqual(value, sent)
    expect([value.large.buffer === buffer, value.small.buffer === buffer]).toEqual([true, false])
    assert.deepStrictEqual(roundTrip(coder, sent), sent)
  })

  it('survives bytes that change while it reads them', () => {
    const changes = fc.array(fc.tuple(fc.nat(), fc.nat(255)), { minLength: 1 })
    fc.assert(
      fc.property(cases, changes, ({ layout, value }, edits) => {
        const coder = create(layout)
        const message = encode(coder, value)
        const result = outcome(() => coder.decode(shifting(message, edits), 0, message.length, false, source))
        if ('value' in result) assert.deepStrictEqual(Object.keys(result.value), Object.keys(value))
        else assert.equal(result.code, 'INVALID_ARGUMENT')
      }),
      runs(300),
    )
  })
})

it('both coders write the same bytes, and agree on damaged ones', () => {
  const withDamage = cases.chain(({ layout, value }) =>
    damaged(fc.constant(encode(interpretedCoder(layout), value))).map((message) => ({ layout, value, message })),
  )
  fc.assert(
    fc.property(withDamage, ({ layout, value, message }) => {
      const [generated, interpreted] = [generatedCoder(layout), interpretedCoder(layout)]
      assert.deepStrictEqual(encode(generated, value), encode(interpreted, value))
      assert.deepStrictEqual(
        outcome(() => decode(generated, message)),
        outcome(() => decode(interpreted, message)),
      )
    }),
    runs(1500),
  )
})

describe('struct()', () => {
  it('encodes and decodes on its own', () => {
    const codec = struct({ id: 'u32', data: 'bytes' })
    for (const length of [3, borrowAboveBytes + 1]) {
      const value = { id: 1, data: new Uint8Array(length).fill(7) }
      const message = codec.encode(value)
      expect(message.buffer.byteLength).toBe(8 + length)
      assert.deepStrictEqual(codec.decode(message), value)
      expect(() => codec.decode(message.subarray(1))).toThrow(/does not fit/)
    }
    expect(() => codec.decode('text')).toThrow(/takes a Uint8Array/)
  })

  it('has an id that changes with a name, a type or the order', () => {
    const layouts = [{ a: 'u8', b: 'u8' }, { b: 'u8', a: 'u8' }, { a: 'u8', b: 'i8' }, { a: 'u8', c: 'u8' }, {}]
    expect(new Set(layouts.map((fields) => struct(fields).id)).size).toBe(layouts.length)
    expect(struct({ id: 'u16', key: 'string', at: 'f32[]' }).id).toBe('struct:bb182dbe5f98cf8b')
  })

  it('refuses an unknown type, and lists the known ones', () => {
    expect(() => struct({ a: 'toString' })).toThrow(/"a" has the type "toString"\. Use one of bool, u8/)
    expect(() => struct({ a: { b: 'u8' } })).toThrow(/has the type an object\. Use .* or struct\(\)/)
    expect(() => struct(['u8'])).toThrow(/takes an object such as/)
  })
})
