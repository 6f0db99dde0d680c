import { describe, expect, test } from 'vitest'
import { failureOf, pattern, range, sameBytes, useServer } from '../../support/index.js'
import { echo } from './echo.fixture.js'

const shared = useServer(new URL('./echo.fixture.js', import.meta.url), { service: echo })

const numberArrays = [Int8Array, Uint8Array, Uint8ClampedArray, Int16Array, Uint16Array, Int32Array, Uint32Array]

const travellers = {
  'undefined and null': [undefined, null, { present: undefined }],
  numbers: [0, -0, -1, 2 ** 32, -(2 ** 53), 0.1, Number.NaN, Infinity, Number.MIN_VALUE],
  bigints: [0n, 1n, -1n, 2n ** 63n, 2n ** 64n, -(2n ** 200n)],
  strings: ['', 'plain', 'grüße 🌍', '\0', '\ufeffmark', 'lone \ud800', 'long'.repeat(5000)],
  dates: [new Date(0), new Date(-1), new Date(8.64e15)],
  maps: [new Map(), new Map([[{ key: 1 }, new Set([1n, undefined])]]), new Map([['1', 1]])],
  'typed arrays': [...numberArrays, Float32Array, Float64Array].map((Kind) => Kind.of(1, 2, 3)),
  'bigint arrays': [BigInt64Array.of(-1n), BigUint64Array.of(2n ** 63n)],
  buffers: [Buffer.from('text'), Buffer.alloc(0), Uint8Array.of(1, 2).buffer, new DataView(new ArrayBuffer(3))],
  'part of an array': [Float64Array.of(1, 2, 3, 4).subarray(1, 3)],
  'reserved keys': [JSON.parse('{"__proto__":{"polluted":true},"constructor":1}')],
}

function nested(depth) {
  return depth === 0 ? 'core' : [nested(depth - 1)]
}

function cyclic() {
  const parent = { children: [] }
  parent.children.push({ parent })
  return parent
}

function detached() {
  const array = new Uint8Array(8)
  structuredClone(array, { transfer: [array.buffer] })
  return array
}

class Account {}

// A call with options takes another path than a plain one.
describe.each([
  ['plain', undefined],
  ['with options', { metadata: { trace: 'abc' } }],
])('a value in a call, %s,', (_, options) => {
  test.each(Object.entries(travellers))('comes back as it went: %s', async (_, values) => {
    const sent = [...values, { deep: [new Map([['inside', { values }]])] }]
    expect(await Promise.all(sent.map((each) => shared.client.value(each, options)))).toStrictEqual(sent)
  })

  test.each([
    ['a function', () => ({ user: { greet() {} } }), 'value.user.greet'],
    ['a symbol', () => [1, [Symbol('tag')]], 'value[1][0]'],
    ['an instance of a class', () => ({ 'my account': new Account() }), 'value["my account"]'],
    ['a promise', () => new Map([['pending', Promise.resolve()]]), 'value.pending'],
    ['a RegExp', () => ({ filter: /x/ }), 'value.filter'],
    ['a hole', () => ({ list: new Array(2) }), 'value.list[0]'],
    ['a cycle', cyclic, 'value.children[0].parent'],
    ['a detached array', () => ({ data: detached() }), 'value.data'],
  ])('is refused with its path: %s', async (_, create, path) => {
    const error = await failureOf(shared.client.value(create(), options))
    expect(error.code).toBe('INVALID_ARGUMENT')
    expect(error.message).toContain('echo/value')
    expect(error.message).toContain(`cannot be sent: ${path}`)
  })

  test('may nest as deeply as the limit, and no deeper', async () => {
    expect(await shared.client.value(nested(128), options)).toEqual(nested(128))
    const error = await failureOf(shared.client.value(nested(129), options))
    expect(error).toMatchObject({ code: 'RESOURCE_EXHAUSTED', message: expect.stringContaining('128 levels') })
  })

  test.each([10, 100_000])('keeps arrays of %i elements aligned after odd lengths', async (length) => {
    const floats = new Float64Array(pattern(length * 8).buffer)
    const back = await shared.client.value({ odd: Uint8Array.of(1), text: 'abc', floats }, options)
    expect(back.floats).toBeInstanceOf(Float64Array)
    expect(sameBytes(new Uint8Array(back.floats.buffer, back.floats.byteOffset, length * 8), pattern(length * 8))).toBe(
      true,
    )
  })
})

test('a result that cannot travel fails its call with the path, and is logged', async () => {
  const error = await failureOf(shared.client.unsendable())
  expect(error).toMatchObject({ code: 'INTERNAL', message: expect.stringContaining('value.result[0]') })
  expect(await shared.server.logs()).toMatchObject([{ level: 'error', method: 'echo/unsendable' }])
})

test('what either end receives is its own to keep, however much follows', async () => {
  const { client, server } = shared
  const sent = range(8).map((seed) => ({ data: pattern(500, seed) }))
  await Promise.all(sent.map((each) => client.keep(each)))
  const results = await Promise.all(sent.map(({ data }) => client.bytes(data)))
  for (const round of range(4)) await Promise.all(range(100).map(() => client.bytes(pattern(4000, 99 + round))))
  expect(results.every((result, seed) => sameBytes(result, sent[seed].data))).toBe(true)
  expect(await server.kept()).toEqual(sent)
})
