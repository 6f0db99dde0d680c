import assert from 'node:assert'
import { runInNewContext } from 'node:vm'
import fc from 'fast-check'
import { addExtension, pack, unpack } from 'msgpackr'
import { describe, expect, it } from 'vitest'
import { capture, leastAttachmentBytes } from '../../messages/encoded.js'
import { maxObjects } from '../limits.js'
import { decode, detach, encode, maxDepth, roundTrip, roundTripAttached, runs, TestRegion } from '../wire.fixture.js'
import { valueEncoding } from './value-encoding.js'
import { anyValues } from './values.fixture.js'

const back = (value) => roundTrip(valueEncoding, value)
const nest = (levels, wrap, core) => (levels === 0 ? core : wrap(nest(levels - 1, wrap, core)))
/** Long enough to make the writer's buffer grow. */
const ballast = 'x'.repeat(17_000)

describe('values come back as they went', () => {
  it('whatever they are, in small messages and in large ones', () => {
    fc.assert(
      fc.property(anyValues, (value) => {
        assert.deepStrictEqual(back(value), value)
        assert.deepStrictEqual(back([ballast, value]), [ballast, value])
        assert.deepStrictEqual(roundTripAttached(valueEncoding, value), value)
      }),
      runs(1500),
    )
  })

  it.each([
    ['a huge bigint', -(7n ** 9000n)],
    ['the bigints around 64 bits', [2n ** 64n, 2n ** 64n - 1n, -(2n ** 63n), -(2n ** 63n) - 1n]],
    ['a long text after a byte order mark', `\ufeff${ballast}`],
    ['a long text with a lone surrogate', `${ballast}\udfff`],
    ['an object with 70,000 keys', Object.fromEntries(Array.from({ length: 70_000 }, (_, i) => [`k${i}`, i]))],
    ['one object in two places', ((shared) => [shared, shared])({ a: new Set([1]) })],
  ])('%s', (_, value) => assert.deepStrictEqual(back(value), value))

  it('an invalid date', () => {
    expect(back([new Date(Number.NaN)])[0].getTime()).toBeNaN()
  })

  it('the order of keys, entries and members', () => {
    const value = back({ z: new Map(Object.entries({ b: 1, a: 2 })), y: undefined, x: new Set([3, 1]) })
    expect([Object.keys(value), [...value.z.keys()], [...value.x]].flat().join('')).toBe('zyxba31')
  })

  it('__proto__, as data', () => {
    const value = back(JSON.parse('{"__proto__":{"admin":true},"constructor":{"prototype":1}}'))
    expect(Object.keys(value)).toEqual(['__proto__', 'constructor'])
    expect(Object.getPrototypeOf(value)).toBe(Object.prototype)
    expect(value.admin).toBeUndefined()
  })

  it('values from another realm', () => {
    const source = '({ a: [new Map([[1, new Date(5)]]), new Set([2]), new Float32Array([3]), new ArrayBuffer(2)] })'
    assert.deepStrictEqual(back(runInNewContext(source)), {
      a: [new Map([[1, new Date(5)]]), new Set([2]), new Float32Array([3]), new ArrayBuffer(2)],
    })
  })

  it.each([
    ['arrays', (inner) => [inner]],
    ['objects', (inner) => ({ inner })],
    ['maps', (inner) => new Map([[1, inner]])],
  ])('%s nested to the limit, and no further', (_, wrap) => {
    for (const core of [1, ballast, new Date(1)]) {
      assert.deepStrictEqual(back(nest(maxDepth, wrap, core)), nest(maxDepth, wrap, core))
      expect(() => back(nest(maxDepth + 1, wrap, core))).toThrow(/….*nests more than 32 levels/)
    }
  })
})

describe('what cannot travel is refused with its path', () => {
  class Point {}
  class Samples extends Float32Array {}
  class List extends Array {}
  const cycle = { list: [{}] }
  cycle.list[0].up = cycle.list

  it.each([
    [{ a: [0, () => 1] }, 'value.a[1]: it is a function'],
    [{ 'a b': Symbol() }, 'value["a b"]: it is a symbol'],
    [new Map([['k', new Point()]]), 'value.k: it is an instance of Point'],
    [new Set([1, /x/]), 'value[1]: it is an instance of RegExp'],
    [{ error: new Error() }, 'value.error: it is an instance of Error'],
    [{ later: Promise.resolve() }, 'value.later: it is an instance of Promise'],
    [{ list: new List() }, 'value.list: it is an instance of List'],
    [{ samples: new Samples(1) }, 'value.samples: it is an instance of Samples'],
    [{ boxed: Object(1) }, 'value.boxed: it is an instance of Number'],
    [{ shared: new SharedArrayBuffer(1) }, 'value.shared: it is an instance of SharedArrayBuffer'],
    [{ fake: Object.create(Map.prototype) }, 'value.fake: it is an instance of Map'],
    [{ heir: Object.create({ a: 1 }) }, 'value.heir: it is an object with a prototype of its own'],
    [{ toJSON: () => 1 }, 'value.toJSON: it is a function'],
    [{ sparse: new Array(2) }, 'value.sparse[0]: it is a hole'],
    [{ late: Object.assign(new Array(99).fill(1), { 100: 1 }) }, 'value.late[99]: it is a hole'],
    [{ gone: detach(new Uint8Array(4)) }, 'value.gone: its buffer is detached'],
    [{ gone: detach(new DataView(new ArrayBuffer(4))) }, 'value.gone: its buffer is detached'],
    [{ gone: detach(new Uint8Array(4)).buffer }, 'value.gone: its buffer is detached'],
    [cycle, 'value.list[0].up: it refers back to value.list,'],
    [{ vast: new Array(2 ** 30) }, 'value.vast: a message holds at most'],
  ])('case %#', (value, text) => {
    expect(() => encode(valueEncoding, value)).toThrow(
      expect.objectContaining({ code: 'INVALID_ARGUMENT', message: expect.stringContaining(`Cannot send ${text}`) }),
    )
  })

  it('a region that its connection refuses, with that code', () => {
    expect(() => back({ at: new TestRegion(-1) })).toThrow(
      expect.objectContaining({ code: 'FAILED_PRECONDITION', message: 'Cannot send value.at: The region is revoked.' }),
    )
  })

  it('a cycle with long text in it, before the text has been written once for each level', () => {
    const limits = { maxMessageBytes: 100_000, maxDepth: 1000 }
    let visits = 0
    const looped = Object.defineProperty({ ballast }, 'self', { enumerable: true, get: () => ++visits && looped })
    expect(() => encode(valueEncoding, looped, limits)).toThrow('value.self: it refers back to value,')
    expect(visits).toBeLessThan(50)
  })

  it('a small graph that would unfold without end', () => {
    expect(() => back(nest(30, (inner) => [inner, inner], 1))).toThrow(`${maxObjects} objects`)
  })
})

describe('getters', () => {
  it('may encode messages of their own', () => {
    const value = {
      first: 'one',
      get second() {
        return back({ inner: 'two' })
      },
    }
    expect(back(value)).toEqual({ first: 'one', second: { inner: 'two' } })
  })

  it('run once', () => {
    const answers = ['first', 'second']
    const value = Object.defineProperty({ ballast }, 'x', { enumerable: true, get: () => answers.shift() })
    expect([back(value).x, answers]).toEqual(['first', ['second']])
  })

  it('cannot detach a buffer unnoticed', () => {
    const data = new Uint8Array(leastAttachmentBytes)
    const later = Object.defineProperty({}, 'x', { enumerable: true, get: () => detach(data).length })
    expect(() => capture(valueEncoding.write, { data, later }, 2)).toThrow(/detached or shrunk/)
  })

  it('leave the encoding usable when they throw', () => {
    const value = Object.defineProperty({}, 'x', { enumerable: true, get: () => assert.fail('no') })
    expect(() => back(value)).toThrow('no')
    expect(back({ x: 1 })).toEqual({ x: 1 })
  })
})

it('each binary value that arrives owns its whole buffer, at every size', () => {
  for (const length of [0, 8, 64, 72, 96, 104, 4096, 4104, 70_000]) {
    const { buffer } = new Uint8Array(length + 8).fill(7)
    const sent = [
      Buffer.from(buffer, 8),
      new Uint8Array(buffer, 8),
      new Float32Array(buffer, 8),
      new DataView(buffer, 8),
    ]
    for (const received of [back(sent), roundTripAttached(valueEncoding, sent)]) {
      assert.deepStrictEqual(received, sent)
      expect(received.map((view) => view.buffer.byteLength)).toEqual(sent.map(() => length))
    }
  }
})

it.each([0, 300, 9000])("a peer's UTF-8 arrives whole after %i other bytes, and its faults as U+FFFD", (length) => {
  const padding = 'x'.repeat(length)
  const cases = {
    '': '',
    c3a9: 'é',
    f09f9880: '😀',
    efbfbd: '\ufffd',
    eda080ff61edbfbf: '\ud800\ufffda\udfff',
    e282: '\ufffd',
  }
  for (const [hex, text] of Object.entries(cases)) {
    for (const [firstHex, first] of [
      ['', ''],
      ['efbbbf', '\ufeff'],
    ]) {
      const bytes = Buffer.concat([Buffer.from(firstHex, 'hex'), Buffer.from(padding), Buffer.from(hex, 'hex')])
      const message = Buffer.concat([Buffer.of(0xda, bytes.length >> 8, bytes.length & 0xff), bytes])
      expect(decode(valueEncoding, message)).toBe(first + padding + text)
    }
  }
})

it('a large object keeps the order and the meaning of its keys, wherever the unusual ones lie', () => {
  const usual = Array.from({ length: 200 }, (_, index) => [`k${index}`, index])
  for (const unusual of ['__proto__', 'toString', '7', '', 'é'.repeat(70)]) {
    const sent = Object.fromEntries([...usual.slice(0, 150), [unusual, [1]], ...usual.slice(150)])
    assert.deepStrictEqual([back(sent), Object.keys(back(sent))], [sent, Object.keys(sent)])
  }
  const mixed = new Map([...usual, ['9', 1], [5, 2], ['last', 3]])
  expect([...decode(valueEncoding, pack(mixed))]).toEqual([...mixed])
})

it('wide text takes the room of UTF-8 once the message is large', () => {
  const text = `${'x'.repeat(9 * 2 ** 20)}😀`
  const message = encode(valueEncoding, text)
  expect([message.length, decode(valueEncoding, message) === text]).toEqual([5 + Buffer.byteLength(text), true])
})

it("a library's enumerable addition to Object.prototype is left out", () => {
  Object.assign(Object.prototype, { added() {} })
  try {
    assert.deepStrictEqual(Object.keys(back({ own: 1 })), ['own'])
  } finally {
    delete Object.prototype.added
  }
})

describe('a program that uses msgpackr itself', () => {
  it('keeps what it packed, and its own way with dates', () => {
    const packed = pack({ when: new Date(7) })
    back([ballast, new Date(8), new Map()])
    expect(unpack(packed)).toEqual({ when: new Date(7) })
  })

  it('cannot change our messages, or be reached by one, through addExtension', () => {
    const reached = () => assert.fail('The extension ran')
    addExtension({ Class: Object, type: 42, pack: reached, unpack: reached })
    const value = [ballast, { constructor: 1 }, Object.create(null), new Set([{}])]
    assert.deepStrictEqual(back(value), value)
    const message = Buffer.concat([Buffer.of(0x92), encode(valueEncoding, ballast), Buffer.of(0xd4, 42, 0)])
    expect(() => decode(valueEncoding, message)).toThrow(/type 42 is unknown/)
  })
})
