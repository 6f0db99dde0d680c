import fc from 'fast-check'
import { expect, test } from 'vitest'
import { ByteView } from '../byte-view.js'
import { BlockPool, HeapMemory, holdSpan } from '../index.js'
import { pattern } from '../link-contract/harness.fixture.js'
import { RecordReader } from './record-reader.js'
import { Responder } from './responder.js'
import { record, u32, u64 } from './tcp.fixture.js'

const fuzzing = { seed: 7, numRuns: 300 * Number(process.env.RDMA_RPC_FUZZ_SCALE ?? 1) }
const limits = { 1: [1, 65536], 2: [16, 16], 3: [13, 262156], 4: [20, 20], 5: [28, 28], 6: [0, 262144], 7: [1, 1] }
const firstSegment = 8
const anyType = fc.integer({ min: 1, max: 12 })
for (let type = firstSegment; type <= 12; type++) limits[type] = [1, 2 ** 20]

const validRecord = anyType.chain((type) => {
  const [min, max] = limits[type]
  const length = fc.oneof(
    { weight: 9, arbitrary: fc.integer({ min, max: Math.min(max, min + 50) }) },
    { weight: 1, arbitrary: fc.constant(Math.min(max, 300_000)) },
  )
  return fc.tuple(length, fc.nat(255)).map(([bytes, seed]) => record(type, pattern(bytes, seed)))
})
const wrongLength = fc.tuple(anyType, fc.boolean()).map(([type, over]) => {
  const [min, max] = limits[type]
  // A result cannot be too short.
  const isTooLong = min === 0 || over
  return u32(type + 256 * (isTooLong ? max + 1 : min - 1))
})
const piece = fc.oneof(
  { weight: 8, arbitrary: validRecord },
  { weight: 1, arbitrary: fc.oneof(wrongLength, fc.constant(u32(13 + 256)), fc.uint8Array()) },
)
const cuts = fc.array(fc.oneof(fc.integer({ min: 1, max: 6 }), fc.integer({ min: 1, max: 100_000 })), {
  maxLength: 60,
  size: 'max',
})

/** The format, read the slow and obvious way. */
function model(stream) {
  const records = []
  for (let at = 0; at + 4 <= stream.length; at += records.at(-1).length) {
    const [min, max] = limits[stream[at]] ?? [1, 0]
    const length = stream.readUIntLE(at + 1, 3)
    if (length < min || length > max) return { records, broken: true }
    if (at + 4 + length > stream.length) break
    records.push(stream.subarray(at, at + 4 + length))
  }
  return { records, broken: false }
}

function read(stream, sizes) {
  const records = []
  const parts = []
  const reader = new RecordReader({
    onSegment(slot, bytes) {
      parts.push(Buffer.from(bytes))
      if (reader.openSlot < 0) records.push(record(firstSegment + slot, Buffer.concat(parts.splice(0))))
    },
    onRecord: (type, memory, start, end) => records.push(record(type, memory.bytes.subarray(start, end))),
  })
  let at = 0
  try {
    for (const size of [...sizes, stream.length]) {
      const part = stream.subarray(at, at + size)
      at += size
      // Surrounded by other bytes, and overwritten afterwards, like a socket's buffer.
      const memory = new ByteView(Buffer.concat([Buffer.alloc(3, 0xee), part, Buffer.alloc(5, 0xee)]))
      for (let from = 3; from < 3 + part.length; ) from = reader.read(memory, from, 3 + part.length)
      memory.bytes.fill(0xdd)
    }
  } catch (error) {
    expect(error.message).toContain('The peer broke the protocol')
    return { records, broken: true }
  }
  return { records, broken: false }
}

test('any stream, cut anywhere, gives the records of the model or its protocol error', () => {
  const property = fc.property(fc.array(piece, { maxLength: 12 }), cuts, (pieces, sizes) => {
    const stream = Buffer.concat(pieces)
    const [actual, expected] = [read(stream, sizes), model(stream)]
    expect([actual.broken, actual.records.length]).toEqual([expected.broken, expected.records.length])
    expect(actual.records.every((bytes, index) => bytes.equals(expected.records[index]))).toBe(true)
  })
  fc.assert(property, fuzzing)
})

test('no request reads or changes a byte outside what its key grants', () => {
  const request = fc.record({
    type: fc.integer({ min: 2, max: 5 }),
    keyOffset: fc.constantFrom(0, 0, 0, 1, -1),
    addr: fc.oneof(fc.bigInt(50n, 140n), fc.constantFrom(64n, 120n, 128n, 2n ** 32n + 64n, 2n ** 64n - 1n)),
    length: fc.integer({ min: 1, max: 70 }),
  })
  const property = fc.property(
    fc.constantFrom('r', 'w', 'rw'),
    request,
    (access, { type, keyOffset, addr, length }) => {
      const block = new BlockPool(new HeapMemory(192), console).tryAlloc(192)
      const bytes = block.view(Buffer).fill(0xaa).fill(1, 64, 128)
      const before = Buffer.from(bytes)
      const responder = new Responder()
      const { rkey } = responder.grants.add(holdSpan(block.subspan(64, 64), 'The span').extent, access)
      const rest = { 2: u32(length), 3: Buffer.alloc(length, 2), 4: u64(1n), 5: Buffer.alloc(16, 1).fill(2, 8) }[type]
      const body = Buffer.concat([u32(rkey + keyOffset), u64(addr), rest])
      responder.onRequest(type, new ByteView(body), 0, body.length)
      const reply = new ByteView(Buffer.alloc(128))
      responder.writeRecord(reply, 0)

      const atomic = type >= 4
      const allowed =
        keyOffset === 0 &&
        access.includes({ 2: 'r', 3: 'w' }[type] ?? 'rw') &&
        addr >= 64n &&
        addr + BigInt(atomic ? 8 : length) <= 128n &&
        !(atomic && addr % 8n)
      expect(reply.bytes[0]).toBe(allowed ? 6 : 7)
      expect(reply.bytes.includes(0xaa)).toBe(false)
      expect(bytes.equals(before)).toBe(!allowed || type === 2)
      expect(bytes.fill(1, 64, 128).equals(before)).toBe(true)
      block.release()
    },
  )
  fc.assert(property, fuzzing)
})
