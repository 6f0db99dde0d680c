import { connect } from 'node:net'
import { connect as connectTls } from 'node:tls'
import fc from 'fast-check'
import { describe, expect, test } from 'vitest'
import { dialOptions, End, listen, openMemory, until } from '../link-contract/harness.fixture.js'
import { makeCertificate } from './certificates.fixture.js'
import { encodePreamble, Verdict } from './preamble.js'
import { portOf, rawServer, record, tcpSubject, u32, u64 } from './tcp.fixture.js'

const fuzzing = { seed: 7, numRuns: 60 * Number(process.env.RDMA_RPC_FUZZ_SCALE ?? 1), timeout: 60_000 }
const identity = makeCertificate('server')
const hello = encodePreamble(Verdict.accepted)

/** A preamble with a few bytes changed, cut anywhere, or plain noise. */
const damagedPreamble = fc.oneof(
  fc.uint8Array({ maxLength: 40 }),
  fc
    .tuple(fc.array(fc.tuple(fc.nat(13), fc.nat(255)), { maxLength: 3 }), fc.nat(30), fc.uint8Array({ maxLength: 16 }))
    .map(([changes, length, tail]) => {
      const bytes = Buffer.concat([hello, tail])
      for (const [at, byte] of changes) bytes[at] = byte
      return bytes.subarray(0, length)
    }),
)

/** Each is a function of a real key, so that requests get past the first check. */
const recordFor = fc.oneof(
  {
    weight: 8,
    arbitrary: fc
      .tuple(fc.integer({ min: 2, max: 5 }), fc.bigInt(0n, 200n), fc.integer({ min: 1, max: 80 }))
      .map(([type, addr, length]) => (rkey) => {
        const rest = { 2: u32(length), 3: Buffer.alloc(length, 1), 4: u64(1n), 5: Buffer.alloc(16) }[type]
        return record(type, u32(rkey), u64(addr), rest)
      }),
  },
  {
    weight: 3,
    arbitrary: fc
      .tuple(fc.constantFrom(0, 2, 3, 4, 5, 6, 6, 7, 7, 8), fc.uint8Array({ maxLength: 30 }))
      .map((parts) => () => record(...parts)),
  },
  { weight: 1, arbitrary: fc.constant(() => record(6, u64(0n))) },
  { weight: 1, arbitrary: fc.uint8Array({ minLength: 1 }).map((noise) => () => noise) },
)

describe.each([
  ['TCP', tcpSubject(), connect],
  ['TLS', tcpSubject(identity, { ca: identity.cert }), (to) => connectTls({ ...to, ca: identity.cert })],
])('a listener on %s', (_, subject, openSocket) => {
  function open(listener) {
    const socket = openSocket({ host: '127.0.0.1', port: portOf(listener.address) })
    socket.on('error', () => {}).resume()
    return { socket, closed: new Promise((resolve) => socket.once('close', resolve)) }
  }

  async function withBystander() {
    const { listener, seen } = await listen(subject)
    const client = new End(await subject.dial(listener.address, dialOptions())).start()
    await until(() => seen.links.length === 1)
    const server = new End(seen.links[0]).start()
    async function checkBystander() {
      await client.send('still here')
      expect(await server.texts(1)).toEqual(['still here'])
      await client.link.close(0)
    }
    return { listener, seen, checkBystander }
  }

  test('settles the admission of every peer with a damaged preamble', { timeout: 0 }, async () => {
    const { listener, seen, checkBystander } = await withBystander()
    let peers = 1
    const property = fc.asyncProperty(damagedPreamble, async (bytes) => {
      const { socket } = open(listener)
      socket.end(bytes)
      peers++
      await until(() => seen.links.length + seen.givenUp === peers)
      socket.destroy()
    })
    await fc.assert(property, fuzzing)
    expect(seen.admitted).toBe(peers)
    await checkBystander()
  })

  test('loses only the link of a peer that sends garbage, and shows it only its grant', { timeout: 0 }, async () => {
    const allocate = await openMemory(subject, 256)
    const { listener, seen, checkBystander } = await withBystander()
    const { extent, bytes } = await allocate(Buffer.alloc(192, 0xaa))
    const property = fc.asyncProperty(fc.array(recordFor, { maxLength: 10 }), fc.nat(3), async (records, cut) => {
      const { socket, closed } = open(listener)
      const received = []
      socket.on('data', (chunk) => received.push(chunk)).write(hello)
      await until(() => seen.links.length === 2)
      const link = seen.links.pop()
      bytes.fill(0, 64, 128)
      const { rkey } = await link.grant(extent.slice(64, 64), 'rw')
      const ended = new Promise((onClose) =>
        link.start({ onBatch() {}, onSegment() {}, roomFor() {}, onWritable() {}, onClose }),
      )
      const operation = Promise.allSettled([link.fetchAdd({ addr: 0n, rkey: 1 }, 1n)])
      const stream = Buffer.concat(records.map((make) => make(rkey)))
      socket.end(stream.subarray(0, stream.length - cut))

      const [error] = await Promise.all([ended, operation, closed])
      expect(error.message).toMatch(/broke the protocol|closed the connection|broke: /)
      expect(Buffer.concat(received).includes(Buffer.of(0xaa, 0xaa))).toBe(false)
      expect(bytes.fill(0xaa, 64, 128)).toEqual(Buffer.alloc(192, 0xaa))
    })
    await fc.assert(property, fuzzing)
    await checkBystander()
  })
})

test('a dialler that gets a damaged preamble fails with a printable error', { timeout: 0 }, async () => {
  let answer: Uint8Array
  const address = await rawServer((socket) => socket.end(answer))
  const property = fc.asyncProperty(damagedPreamble, async (bytes) => {
    answer = bytes
    const outcome = await tcpSubject()
      .dial(address, dialOptions())
      .catch((error) => error)
    if (outcome instanceof Error) {
      expect(outcome.message).toMatch(/^Cannot connect to tcp:\P{Cc}*$/u)
    } else {
      await outcome.close(0)
      expect(Buffer.from(bytes).subarray(0, 12)).toEqual(hello.subarray(0, 12))
    }
  })
  await fc.assert(property, fuzzing)
})
