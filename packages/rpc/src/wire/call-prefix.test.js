import { ByteView, Frame } from '@rdma-rpc/core'
import fc from 'fast-check'
import { Packr } from 'msgpackr'
import { expect, test } from 'vitest'
import { openWriter } from '../encoding/head-writer.js'
import { readCallPrefix } from './call-prefix.js'
import { writePrefix } from './fields.js'

const maxBytes = 2 ** 19
const numRuns = 200 * Number(process.env.RDMA_RPC_FUZZ_SCALE ?? 1)
const packr = new Packr({ useRecords: false })

const ascii = fc.string({ maxLength: 300, size: 'max' })
const key = fc.oneof(fc.string(), fc.constantFrom('__proto__', 'constructor', '1023'), fc.string({ unit: 'binary' }))
const entries = (name, value) => fc.array(fc.tuple(name, value), { maxLength: 20 }).map(Object.fromEntries)
const options = fc.record({
  timeoutMs: fc.oneof(
    fc.constant(Infinity),
    fc.integer({ min: 1, max: 70_000 }),
    fc.maxSafeNat().map((ms) => ms || 1),
  ),
  windowBytes: fc.option(fc.integer({ min: 1, max: 2 ** 30 }), { nil: undefined, freq: 2 }),
  metadata: fc.option(
    fc.oneof(
      entries(fc.string(), fc.string()),
      entries(key, fc.oneof(ascii, fc.string({ unit: 'binary' }), fc.uint8Array())),
    ),
    { nil: undefined },
  ),
})

function bytesOf({ timeoutMs, windowBytes, metadata }) {
  const given = Object.entries({ timeoutMs, streamWindowBytes: windowBytes, metadata })
  const writer = openWriter()
  writer.memory.bytes.fill(0xff)
  writePrefix(writer, Object.fromEntries(given.filter(([, value]) => value !== undefined && value !== Infinity)))
  const bytes = Buffer.from(writer.memory.bytes.subarray(0, writer.at))
  writer.close()
  return bytes
}

function read(bytes) {
  const frame = Object.assign(new Frame(), { memory: new ByteView(bytes), end: bytes.length })
  return { prefix: readCallPrefix(frame, maxBytes), frame }
}

test("a call's options arrive as they were sent, also once their frame's memory has been reused", () => {
  const property = fc.property(options, (sent) => {
    const bytes = bytesOf(sent)
    const { prefix, frame } = read(bytes)
    bytes.fill(0)
    expect([frame.length, prefix.timeoutMs || Infinity, prefix.streamWindowBytes]).toEqual([
      0,
      sent.timeoutMs,
      sent.windowBytes,
    ])
    expect(prefix.metadata).toEqual(sent.metadata)
  })
  fc.assert(property, { numRuns })
})

test.each([31, 32, 64, 65, 1023, 1024, 20_000])(
  'a value of %i characters arrives, whatever its last one is',
  (length) => {
    for (const last of ['x', 'é', '山', '\ud800']) {
      const metadata = { token: last.padStart(length, 'x') }
      expect(read(bytesOf({ timeoutMs: 5, metadata })).prefix.metadata).toEqual(metadata)
    }
  },
)

test('short ASCII metadata is plain MessagePack', () => {
  const metadata = { tenant: 'acme', id: 'x'.repeat(255) }
  for (const timeoutMs of [1, 127, 128, 255, 256, 65_535, 65_536, 2 ** 32 - 1]) {
    const bytes = bytesOf({ timeoutMs, metadata })
    expect(packr.unpack(bytes.subarray(4, 4 + bytes.readUInt32LE(0)))).toEqual({ timeoutMs, metadata })
  }
})

test('damaged options are a protocol error, or still hold nothing but text and bytes', () => {
  const damage = fc.array(fc.tuple(fc.nat(), fc.nat(255)), { minLength: 1, maxLength: 3 })
  const property = fc.property(options, damage, (sent, changes) => {
    const bytes = bytesOf(sent)
    for (const [at, byte] of changes) bytes[at % bytes.length] = byte
    let values
    try {
      values = Object.values(read(bytes).prefix.metadata ?? {})
    } catch (error) {
      expect(error.message).toMatch('broke the protocol')
      return
    }
    expect(values.filter((value) => typeof value !== 'string' && !(value instanceof Uint8Array))).toEqual([])
  })
  fc.assert(property, { numRuns })
})

test('writing leaves no old bytes in the padding', () => {
  const property = fc.property(options, (sent) => {
    const bytes = bytesOf(sent)
    expect(bytes.length % 8).toBe(0)
    expect([...bytes.subarray(4 + bytes.readUInt32LE(0))].filter((byte) => byte !== 0)).toEqual([])
  })
  fc.assert(property, { numRuns })
})

test.each([
  ['another order', { metadata: { tenant: 'acme' }, timeoutMs: 500 }],
  ['an unknown field behind', { timeoutMs: 500, metadata: { tenant: 'acme' }, priority: [1] }],
  ['an unknown field between', { timeoutMs: 500, priority: 1, metadata: { tenant: 'acme' } }],
  ['a timeout in 64 bits', { timeoutMs: 500n, metadata: { tenant: 'acme' } }],
])("a peer's fields may have %s", (_, fields) => {
  const map = packr.pack(fields)
  const { prefix } = read(Buffer.concat([Buffer.of(map.length, 0, 0, 0), map, Buffer.alloc(7)]))
  expect([prefix.timeoutMs, prefix.metadata]).toEqual([500, { tenant: 'acme' }])
})
