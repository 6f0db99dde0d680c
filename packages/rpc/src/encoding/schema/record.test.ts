import assert from 'node:assert'
import fc from 'fast-check'
import { describe, expect, it } from 'vitest'
import { z } from 'zod'
import { bytes, encodingOf } from '../codec.js'
import { assertProportionate, retainedBy } from '../cost.fixture.js'
import { textWindowBytes } from '../head-reader.js'
import { maxObjects } from '../limits.js'
import { value } from '../payload.js'
import {
  damaged,
  decode,
  decodeFrom,
  detach,
  encode,
  outcome,
  roundTrip,
  roundTripAttached,
  runs,
  shifting,
  TestRegion,
} from '../wire.fixture.js'
import { coders, dict, list, oneOf, optional, struct, typedValues, typeOf } from './schemas.fixture.js'

const order = struct({
  id: 'u64',
  placedAt: 'date',
  state: oneOf('open', 'paid'),
  lines: list(struct({ price: 'f64', extra: value(), data: optional(bytes()) })),
  notes: dict('string'),
  payment: oneOf({ card: struct({ number: 'string' }), cash: struct({}) }),
  at: optional('region'),
})
const line = { price: 1, extra: undefined, data: undefined }
const anOrder = {
  id: 1n,
  placedAt: new Date(5),
  state: 'open',
  lines: [line],
  notes: {},
  payment: { case: 'cash', value: {} },
  at: undefined,
}

describe.each(Object.entries(coders))('the %s coder', (_, create) => {
  const coderOf = (schema) => create(typeOf(schema))

  it('returns every value of every schema as it went, whatever the names are', () => {
    fc.assert(
      fc.property(typedValues, fc.nat(40), ({ type, value }, after) => {
        const coder = create(type)
        assert.deepStrictEqual(decode(coder, encode(coder, value), after), value)
      }),
      runs(600),
    )
  })

  it.each(
    [
      Promise.resolve({ size: 1 }),
      // biome-ignore lint/suspicious/noThenProperty: a query builder is such a thenable
      { then() {} },
      [{ size: 1 }],
      new Map([['size', 1]]),
      new Set([1]),
      new WeakMap(),
      new Date(),
      /size/,
      new Uint8Array(1),
      new ArrayBuffer(1),
      Object('text'),
      new Headers({ size: '1' }),
      (function* () {})(),
      (async function* () {})(),
    ].map((given) => [given]),
  )('refuses %o as a struct', (given) => {
    const coder = coderOf(struct({ filter: struct({ size: optional('u32') }) }))
    expect(() => encode(coder, { filter: given })).toThrow('Cannot send value.filter: a struct takes an object, not')
  })

  it('takes the fields of a class instance, even an iterable one', () => {
    class Point {
      get x() {
        return 1
      }
      *[Symbol.iterator]() {}
    }
    expect(roundTrip(coderOf(struct({ x: optional('u8') })), new Point())).toEqual({ x: 1 })
  })

  it.each(Object.getOwnPropertyNames(Object.prototype))('lets a sender omit an optional field named %s', (name) => {
    const coder = coderOf(struct({ [name]: optional('string') }))
    for (const omitted of [{}, new (class {})(), Object.create(null)]) {
      expect(Object.entries(roundTrip(coder, omitted))).toEqual([[name, undefined]])
    }
    expect(Object.entries(roundTrip(coder, { [name]: 'given' }))).toEqual([[name, 'given']])
  })

  it('carries text of every length and width, across its windows and as its buffer grows', () => {
    const lengths = [0, 1, 12, 13, 16, 17, 32, 33, 48, 49, 126, 127, 128, textWindowBytes - 1, textWindowBytes, 20_000]
    const texts = lengths.flatMap((length) => ['', 'é', '山', '😀'].map((last) => 'x'.repeat(length) + last))
    const many = [
      ...texts,
      ...Array.from({ length: 30_000 }, (_, index) => `${index % 7 ? 'n' : '名'}${index ** 3}`),
      ...texts,
    ]
    assert.deepStrictEqual(roundTrip(coderOf(list('string')), many), many)
  })

  it.each([
    [{ id: 1 }, 'value[1].id: it must be a bigint from 0 to 2^64 - 1, not 1.'],
    [{ placedAt: '2030-01-01' }, 'value[1].placedAt: it must be a Date, not a string.'],
    [{ state: 'Open' }, 'value[1].state: it must be one of "open", "paid", not another string.'],
    [{ lines: [line, line, { price: '1' }] }, 'value[1].lines[2].price: it must be a number, not a string.'],
    [{ lines: [null] }, 'value[1].lines[0]: a struct takes an object, not null.'],
    [{ lines: new Set() }, 'value[1].lines: it must be an array, not an instance of Set.'],
    [{ lines: new Array(2 ** 30) }, 'value[1].lines: a message holds at most'],
    [{ lines: [{ price: 1, extra: { greet() {} } }] }, 'value[1].lines[0].extra.greet: it is a function'],
    [{ lines: [{ price: 1, data: detach(new Uint8Array(1)) }] }, 'value[1].lines[0].data: it must be a Uint8Array'],
    [{ lines: [{ price: 1, data: null }] }, 'value[1].lines[0].data: it must be a Uint8Array'],
    [{ notes: new Map() }, 'value[1].notes: it must be a plain object, not an instance of Map.'],
    [{ notes: { 'a b': 'half \ud83d' } }, 'value[1].notes["a b"]: it must be a string without lone surrogates'],
    [{ notes: { '\ud83d': '' } }, 'value[1].notes["\\ud83d"]: its key must be a string without lone surrogates'],
    [{ payment: 'cash' }, 'value[1].payment: it must be an object with a case and a value'],
    [{ payment: { case: 'toString' } }, 'value[1].payment.case: it must be one of "card", "cash"'],
    [{ payment: { case: 'card', value: {} } }, 'value[1].payment.value.number: it must be a string'],
    [{ at: {} }, 'value[1].at: it must be a region'],
    [{ at: new TestRegion(-1) }, 'value[1].at: The region is revoked.'],
  ])('refuses a misfit with its path (%#)', (change, text) => {
    expect(() => encode(coderOf(list(order)), [anOrder, { ...anOrder, ...change }])).toThrow(`Cannot send ${text}`)
  })

  it('lets a getter send a message of its own', () => {
    const coder = coderOf(list(struct({ text: 'string' })))
    const nested = Object.defineProperty({}, 'text', { get: () => roundTrip(coder, [{ text: 'inner' }])[0].text })
    expect(roundTrip(coder, [{ text: 'first' }, nested])).toEqual([{ text: 'first' }, { text: 'inner' }])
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
    const coder = coderOf(struct({ first: 'u8', second: type }))
    for (const second of [...misfits, undefined, null]) {
      expect(() => encode(coder, { first: 1, second })).toThrow(
        expect.objectContaining({
          code: 'INVALID_ARGUMENT',
          message: expect.stringMatching(/value\.second: it must be/),
        }),
      )
    }
  })

  it('refuses what is no object', () => {
    for (const value of [null, undefined, 5])
      expect(() => encode(coderOf(struct({})), value)).toThrow(/takes an object/)
  })

  it('reads each getter once', () => {
    let reads = 0
    const coder = coderOf(struct({ text: 'string' }))
    const received = roundTrip(coder, Object.defineProperty({}, 'text', { get: () => String(++reads) }))
    expect([received, reads]).toEqual([{ text: '1' }, 1])
  })

  it('attaches arrays at any depth, and takes a Buffer for bytes', () => {
    const coder = coderOf(list(struct({ name: 'bytes', at: 'f64[]' })))
    const received = roundTripAttached(coder, [{ name: Buffer.from('a'), at: Float64Array.of(0.5) }])
    assert.deepStrictEqual(received, [{ name: Uint8Array.of(97), at: Float64Array.of(0.5) }])
  })

  it('gives each value a default of its own', () => {
    const coder = coderOf(
      list(struct({ limit: optional('f32', 0.1), tags: optional(dict(list('date')), { a: [new Date(1)] }) })),
    )
    const [first, second] = roundTrip(coder, [{}, { limit: 0 }])
    first.tags.a[0].setTime(2)
    expect([first.limit, second]).toEqual([Math.fround(0.1), { limit: 0, tags: { a: [new Date(1)] } }])
  })

  it('keeps no large message alive through a short string', () => {
    const coder = coderOf(list('string'))
    const message = encode(
      coder,
      Array.from({ length: 200_000 }, (_, index) => `${index % 2 ? '名' : 'n'} of some length ${index}`),
    )
    expect(retainedBy(() => decode(coder, message).slice(1000, 1002))).toBeLessThan(message.length / 20)
  })

  it('keeps the integer keys of a dict, and of a struct, sparse', () => {
    for (const item of [dict('u8'), struct({ 1023: 'u8' })]) {
      const coder = coderOf(list(item))
      const message = encode(coder, new Array(5000).fill({ 1023: 1 }))
      expect(retainedBy(() => decode(coder, message))).toBeLessThan(5000 * 400)
    }
  })

  it('refuses lists that each announce the rest of the message', () => {
    const message = Buffer.alloc(100_000)
    for (const at of [0, 5, 10]) message.writeUInt32LE(90_000, message.writeUInt8(0xff, at))
    expect(() => decode(coderOf(list(list(list('u8')))), message)).toThrow(/ends within a value/)
  })

  it('survives bytes that change while it reads them', () => {
    const changes = fc.array(fc.tuple(fc.nat(), fc.nat(255)), { minLength: 1 })
    fc.assert(
      fc.property(typedValues, changes, ({ type, value }, edits) => {
        const coder = create(type)
        const message = encode(coder, value)
        const result = outcome(() => decodeFrom(coder, shifting(message, edits), message.length))
        if ('code' in result) assert.match(result.code, /^(INVALID_ARGUMENT|RESOURCE_EXHAUSTED)$/)
        assert.deepStrictEqual(decode(coder, message), value)
      }),
      runs(300),
    )
  })
})

it('both coders write the same bytes, and agree on damaged ones, which cost little', () => {
  const withDamage = typedValues.chain(({ type, value }) =>
    damaged(fc.constant(encode(coders.interpreted(type), value))).map((message) => ({ type, value, message })),
  )
  fc.assert(
    fc.property(withDamage, ({ type, value, message }) => {
      const [generated, interpreted] = [coders.generated(type), coders.interpreted(type)]
      assert.deepStrictEqual(encode(generated, value), encode(interpreted, value))
      const [ours, theirs] = [generated, interpreted].map((coder) => outcome(() => decode(coder, message)))
      // Invalid dates are never equal, so the values are compared by their bytes.
      const comparable = (result) => ('code' in result ? result : outcome(() => encode(interpreted, result.value)))
      assert.deepStrictEqual(comparable(ours), comparable(theirs))
      assertProportionate(generated, message)
    }),
    runs(800),
  )
})

it('a message of too many records is refused', () => {
  const message = Buffer.alloc(5 + maxObjects, 0)
  message.writeUInt32LE(maxObjects, message.writeUInt8(0xff))
  expect(() => decode(encodingOf(list(struct({}))), message)).toThrow(/too many values/)
})

describe('struct()', () => {
  it('encodes and decodes on its own', () => {
    const codec = struct({ id: 'u32', data: 'bytes' })
    for (const length of [3, 70_000]) {
      const value = { id: 1, data: new Uint8Array(length).fill(7) }
      const message = codec.encode(value)
      expect(message.buffer.byteLength).toBe(message.length)
      assert.deepStrictEqual(codec.decode(message), value)
      expect(() => codec.decode(message.subarray(0, -1))).toThrow(/ends within/)
    }
    expect(() => codec.decode('text')).toThrow(/takes a Uint8Array/)
  })

  it('has an id that changes with a name, a type or the order', () => {
    const layouts = [{ a: 'u8', b: 'u8' }, { b: 'u8', a: 'u8' }, { a: 'u8', b: 'i8' }, { a: 'u8', c: 'u8' }, {}]
    expect(new Set(layouts.map((fields) => struct(fields).id)).size).toBe(layouts.length)
  })

  it('refuses an unknown type, and lists the known ones', () => {
    expect(() => struct({ a: 'toString' })).toThrow(/"a" has the type "toString"\. Use one of bool, u8/)
    expect(() => struct({ a: { b: 'u8' } })).toThrow(/has the type an object\. Use .* or struct\(\)/)
    expect(() => struct(['u8'])).toThrow(/takes an object such as/)
  })
})

it.each([
  [() => list('text'), /The item of list\(\) has the type "text"\. Use one of bool/],
  [() => struct({ a: z.string() }), /Standard Schema can only be a whole payload/],
  [() => dict({ id: 'own', encode() {}, decode() {} }), /The item of dict\(\) has the type an object/],
  [() => optional(optional('u8')), /not optional itself/],
  [() => optional(list('u8'), [256]), /default of optional\(\) does not fit: value\[0\]: it must be a whole number/],
  [() => oneOf(), /takes names/],
  [() => oneOf({}), /takes names/],
  [() => oneOf(['a', 'b']), /takes names/],
  [() => oneOf(struct({ a: 'u8' })), /takes names/],
  [() => oneOf('a', 'b', 'a'), /the case "a" twice/],
  [() => Array.from({ length: 33 }).reduce((item) => list(item), 'u8'), /too large\. A schema nests at most 32 deep/],
  [() => Array.from({ length: 20 }).reduce((a) => struct({ a, b: a }), 'u8'), /too large/],
])('a wrong definition is refused (%#)', (define, text) => {
  expect(define).toThrow(expect.objectContaining({ code: 'INVALID_ARGUMENT', message: expect.stringMatching(text) }))
})
