import { closeSync, openSync } from 'node:fs'
import { setImmediate as turn } from 'node:timers/promises'
import fc from 'fast-check'
import { expect, test } from 'vitest'
import { MemfdSlab } from '../memory/memfd-slab.js'
import { bindings } from './bindings.js'
import { acceptByHand, commit, countDescriptors, record, send } from './links.fixture.js'
import { encodePacket, maxBatchBytes, ringBytes, sharedBytes } from './protocol.js'

const native = bindings()
const fuzz = { seed: 7, numRuns: 150 * Number(process.env.RDMA_RPC_FUZZ_SCALE ?? 1) }
// Written out, so that these tests also hold the layout to docs/protocol/shm.md.
const [ownConsumed, ownWake, victimWake, ownRing, victimRing] = [0, 128, 384, 4096, 4096 + 262144]
const wrap = 2 ** 31

/** A listener made by hand, which has accepted one dial and sent it `welcome`. */
function accept({ welcome = { kind: 'welcome', version: 2 }, size = sharedBytes, fd } = {}) {
  const { dialling, socket } = acceptByHand()
  const slab = MemfdSlab.create(size)
  native.socketSend(socket, encodePacket(welcome), fd ?? slab.fd)
  const memory = Buffer.from(slab.bytes().buffer)
  const ring = () => native.socketSend(socket, Buffer.of(0), -1)
  const hangUp = () => native.socketClose(socket)
  const free = () => {
    hangUp()
    slab.close()
  }
  return { dialling, socket, slab, memory, ring, hangUp, free }
}

test('a peer written from the documented format is understood', async () => {
  const { dialling, memory, ring, free } = accept()
  const link = await dialling
  const seen = record(link)
  await expect.poll(() => memory.readUInt32LE(victimWake)).toBe(1)
  memory.write('hello', ownRing + 8)
  memory.writeUInt32LE(5, ownRing)
  ring()
  await seen.until(() => seen.length === 5)
  expect([String(seen.bytes()), memory.readUInt32LE(256)]).toEqual(['hello', 64])
  send(link, 'hi')
  expect(memory.toString('latin1', victimRing, victimRing + 10)).toBe('\x02\0\0\0\0\0\0\0hi')
  free()
})

test('records lie on lines of 64 bytes, and a wrap leads back to the start of the ring', async () => {
  const { dialling, memory, ring, free } = accept()
  const link = await dialling
  const seen = record(link)
  send(link, 'a'.repeat(57))
  send(link, 'b')
  const hexAt = (offset, length) => memory.toString('hex', offset, offset + length)
  expect([0, 128, 192].map((at) => hexAt(victimRing + at, 9))).toEqual([
    '390000000000000061',
    '010000000000000062',
    '000000000000000000',
  ])
  memory.write('010000000000000078', ownRing, 'hex')
  ring()
  await seen.until(() => seen.length === 1)
  memory.write('00000000', ownRing, 'hex')
  memory.write('010000800000000079', ownRing + 64, 'hex')
  ring()
  await seen.until(() => seen.length === 2)
  expect([String(seen.bytes()), hexAt(256, 4)]).toEqual(['xy', '00000400'])
  free()
})

test.each([
  [
    'another version',
    { welcome: { kind: 'welcome', version: 1 } },
    /version 1 of the protocol, and this end version 2/,
  ],
  ['too little memory', { size: 4096 }, /smaller than announced/],
  ['no memory', { fd: -1 }, /did not arrive/],
  ['the wrong packet', { welcome: { kind: 'poolClosed', id: 1 } }, /did not begin with a welcome/],
])('a welcome with %s fails the dial', async (_, options, message) => {
  const before = countDescriptors()
  const { dialling, free } = accept(options)
  await expect(dialling).rejects.toThrow(message)
  free()
  expect(countDescriptors()).toBe(before)
})

test('memory that could shrink under us is refused', async () => {
  const fd = openSync(process.execPath, 'r')
  const { dialling, free } = accept({ fd })
  await expect(dialling).rejects.toThrow(/sealed/)
  closeSync(fd)
  free()
})

test.each([
  ['a record that is too long', ownRing, maxBatchBytes + 1],
  ['a skip that leads to itself', ownRing, wrap],
  ['a claim to have read more than was written', ownConsumed, ringBytes * 2],
  ['a position within a line', ownConsumed, 1],
])('%s ends the link', async (_, offset, word) => {
  const { dialling, memory, free } = accept()
  const link = await dialling
  memory.writeUInt32LE(word, offset)
  const seen = record(link)
  while (commit(link, Buffer.alloc(5000)));
  expect(await seen.closed()).toMatchObject({ code: 'INTERNAL', message: expect.stringContaining('corrupted') })
  expect(seen.batches).toEqual([])
  free()
})

test('a batch does not change while it is being read', async () => {
  const { dialling, memory, free } = accept()
  const link = await dialling
  memory.write('good', ownRing + 8)
  memory.writeUInt32LE(4, ownRing)
  const text = await new Promise((resolve) => {
    link.start({
      onBatch({ bytes }, start, end) {
        memory.write('evil', ownRing + 8)
        resolve(bytes.toString('utf8', start, end))
      },
      onClose() {},
    })
  })
  expect(text).toBe('good')
  free()
})

const length = fc.oneof(fc.nat(200), fc.nat(maxBatchBytes + 100), fc.constant(maxBatchBytes))
const word = fc.oneof(
  length,
  length.map((bytes) => bytes + wrap),
  fc.nat(ringBytes / 32).map((line) => line * 64),
  fc.integer({ min: 0, max: 2 ** 32 - 1 }),
)
const offset = fc.oneof(
  fc.constantFrom(ownConsumed, ownWake, 256, victimWake, ownRing),
  fc.nat(sharedBytes / 64 - 1).map((line) => line * 64),
)
const packet = fc.tuple(fc.nat(6), fc.oneof(fc.uint8Array({ maxLength: 40 }), fc.constant(Array(15).fill(0))))
const step = fc.oneof(
  { weight: 4, arbitrary: fc.record({ offset, word }) },
  { weight: 2, arbitrary: fc.record({ everyHeader: word }) },
  { weight: 4, arbitrary: fc.record({ frames: fc.nat(12), bytes: fc.integer({ min: 1, max: 32 * 1024 }) }) },
  { weight: 1, arbitrary: fc.record({ packet, attach: fc.boolean() }) },
)

test('a peer that scribbles over the rings and the socket loses only its link', { timeout: 0 }, async () => {
  const before = countDescriptors()
  const property = fc.asyncProperty(fc.array(step, { maxLength: 12 }), async (steps) => {
    const { dialling, socket, slab, memory, ring, hangUp, free } = accept()
    const link = await dialling
    let strayBatches = 0
    const closed = new Promise((onClose) => {
      const onBatch = ({ bytes }, start, end) => (strayBatches += Number(start >= end || end > bytes.length))
      link.start({ onBatch, onWritable() {}, onClose })
    })
    for (const { offset, word, everyHeader, frames = 0, bytes, packet, attach } of steps) {
      if (offset !== undefined) memory.writeUInt32LE(word, offset)
      if (everyHeader !== undefined) new Uint32Array(memory.buffer, ownRing, ringBytes / 4).fill(everyHeader)
      if (packet !== undefined) {
        // The link may have hung up by now.
        if (link.reserve(0) >= 0) native.socketSend(socket, Buffer.of(packet[0], ...packet[1]), attach ? slab.fd : -1)
      }
      for (let frame = 0; frame < frames; frame++) send(link, Buffer.alloc(bytes))
      if (link.reserve(0) >= 0) ring()
      await turn()
    }
    hangUp()
    // A pool that comes without its descriptor looks like a lack of them.
    expect(['INTERNAL', 'UNAVAILABLE', 'RESOURCE_EXHAUSTED']).toContain((await closed).code)
    expect(strayBatches).toBe(0)
    free()
  })
  await fc.assert(property, { ...fuzz, timeout: 60_000 })
  await expect.poll(countDescriptors).toBe(before)
})
