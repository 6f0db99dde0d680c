import assert from 'node:assert'
import * as v from 'valibot'
import { describe, expect, it } from 'vitest'
import { z } from 'zod'
import {
  bytes,
  describeIssues,
  describePayload,
  resolvePayload,
  structOf as struct,
  value,
  valueEncoding,
} from './index.js'
import { decode, detach, encode, encodeMessage, roundTrip, roundTripAttached } from './wire.fixture.js'

const encodingOf = (payload) => resolvePayload(payload, 'The input').encoding
const identity = { id: 'identity', encode: (data) => data, decode: (data) => data }

describe('resolvePayload', () => {
  it('validates neither value() nor a codec', () => {
    for (const payload of [value(), bytes(), struct({}), identity]) {
      expect(resolvePayload(payload, 'The input').schema).toBeUndefined()
    }
  })

  it('goes by ~standard, even for a function, or beside encode and decode', () => {
    const standard = { '~standard': v.string()['~standard'] }
    for (const schema of [z.string(), v.string(), Object.assign(() => {}, standard), { ...identity, ...standard }]) {
      expect(resolvePayload(schema, 'The input')).toEqual({ encoding: valueEncoding, schema })
    }
  })

  it.each([
    [undefined, /^The input must be value\(\).*not undefined/],
    [value, /Did you forget to call it/],
    [{ ...identity, id: '' }, /a codec with an id/],
    [{ id: 'half', encode() {} }, /encode and decode/],
    [{ '~standard': { version: 2, validate() {} } }, /no Standard Schema of version 1/],
  ])('refuses what is no payload (%#)', (payload, text) => {
    expect(() => encodingOf(payload)).toThrow(
      expect.objectContaining({ code: 'INVALID_ARGUMENT', message: expect.stringMatching(text) }),
    )
  })
})

it('describePayload gives plain data', () => {
  const point = struct({ x: 'f32' })
  expect([value(), z.number(), bytes(), point, { ...identity, id: 'msgpack' }].map(describePayload)).toStrictEqual([
    { encoding: 'msgpack' },
    { encoding: 'msgpack', vendor: 'zod' },
    { encoding: 'bytes' },
    { encoding: point.id, schema: ['struct', 1, 'x', 'f32'] },
    { encoding: 'codec:msgpack' },
  ])
})

describe('describeIssues', () => {
  const issuesOf = (schema, input) => describeIssues(schema['~standard'].validate(input).issues)

  it('gives the paths of zod and valibot alike', () => {
    const input = { users: [{ 'full name': 1 }] }
    for (const { object, array, string } of [z, v]) {
      const schema = object({ users: array(object({ 'full name': string() })) })
      expect(issuesOf(schema, input)).toMatch(/^value\.users\[0\]\["full name"\]: Invalid/)
    }
  })

  it('copes with a key of any type, and with no path or issue at all', () => {
    expect(issuesOf(v.map(v.any(), v.string()), new Map([[Object.create(null), 1]]))).toMatch(/^value\["\?"\]: /)
    expect(describeIssues([{ message: 'Too late' }])).toBe('Too late')
    expect(describeIssues([])).toMatch(/no reason/)
  })

  it('stays short whatever the input was', () => {
    const long = '\0'.repeat(10_000)
    const text = describeIssues(Array(1000).fill({ message: long, path: Array(1000).fill(long) }))
    expect(text.length).toBeLessThan(2100)
    expect(text).toMatch(/and 995 more$/)
  })
})

describe('bytes()', () => {
  const encoding = encodingOf(bytes())

  it.each([0, 1, 96, 97, 4096, 70_000])('carries %i bytes, and nothing else', (length) => {
    const data = Uint8Array.from({ length }, (_, index) => index % 251)
    expect(encode(encoding, data).length).toBe(length)
    const received = roundTrip(encoding, Buffer.from(data))
    assert.deepStrictEqual(received, data)
    expect(received.buffer.byteLength).toBe(length)
    assert.deepStrictEqual(bytes().decode(bytes().encode(data)), data)
  })

  it('travels as an attachment from the size that its destination names', () => {
    const { head, attachments } = encodeMessage(encoding, Uint8Array.of(1, 2), { leastAttachmentBytes: 2 })
    expect([head.length, attachments]).toEqual([0, [Uint8Array.of(1, 2)]])
    assert.deepStrictEqual(roundTripAttached(encoding, Buffer.of(1, 2)), Uint8Array.of(1, 2))
  })

  it('refuses other values, and a detached one', () => {
    expect(() => encode(encoding, new Float32Array(1))).toThrow(/not an instance of Float32Array/)
    expect(() => encode(encoding, detach(new Uint8Array(1)))).toThrow(/detached/)
  })
})

describe("a user's codec", () => {
  it('owns the bytes that it decodes', () => {
    assert.deepStrictEqual(decode(encodingOf(identity), Buffer.of(1, 2)), Uint8Array.of(1, 2))
  })

  it.each([8, 70_000])('may reuse its output buffer of %i bytes', (length) => {
    const scratch = new Uint8Array(length)
    const encoding = encodingOf({ ...identity, encode: (byte) => scratch.fill(byte) })
    const first = encode(encoding, 1)
    encode(encoding, 2)
    expect(first.every((byte) => byte === 1)).toBe(true)
  })

  it('is named when it throws, or returns no bytes', () => {
    const failing = encodingOf({ ...identity, encode: () => assert.fail('no such field') })
    expect(() => encode(failing, 1)).toThrow('The codec "identity" could not encode the value: no such field')
    expect(() => encode(encodingOf(identity), 'text')).toThrow('must encode to a Uint8Array, not a string')
    expect(() => encode(encodingOf(identity), detach(new Uint8Array(1)))).toThrow(/detached/)
  })
})
