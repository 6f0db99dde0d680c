import fc from 'fast-check'
import { connect } from 'rdma-rpc'
import { describe, expect, it, onTestFinished } from 'vitest'
import { collect } from '../support/index.js'
import { begin, frame, grantBody, hello, pack, prefixed, RawPeer, Type, terms, u32, welcome } from './raw-peer.js'
import { bindings, handlers, serveSubject, subject } from './subject.js'

const scale = Number(process.env.RDMA_RPC_FUZZ_SCALE ?? 1)
const runs = (count) => ({ seed: 20_261_225, numRuns: count * scale })
const timeoutMs = 60_000 * scale

// Mostly plausible values, so that a sequence gets past the first check and into the state machines.
const mostly = (likely, unlikely) => fc.oneof({ arbitrary: likely, weight: 12 }, { arbitrary: unlikely, weight: 1 })
const junk = fc.uint8Array({ maxLength: 40 }).map((bytes) => Buffer.from(bytes))
const anyValue = fc.jsonValue({ maxDepth: 2 })
const fieldValues = {
  code: fc.nat(20),
  message: fc.string(),
  reason: fc.constantFrom('odd', '__proto__', 'constructor'),
  encoding: fc.constant('msgpack'),
  timeoutMs: fc.nat(5),
  metadata: fc.dictionary(fc.constantFrom('a', 'constructor'), fc.string()),
  serving: fc.boolean(),
  notServing: fc.constant(['subject']),
}
const fields = fc.record(
  Object.fromEntries(Object.entries(fieldValues).map(([key, arbitrary]) => [key, mostly(arbitrary, anyValue)])),
  { requiredKeys: [] },
)

const payload = mostly(anyValue.map(pack), junk)
const nothing = fc.constant(Buffer.alloc(0))
const bodies = {
  call: payload,
  reply: payload,
  item: payload,
  error: fc.tuple(fields, payload).map(([known, data]) => prefixed({ code: 9, message: '', ...known }, data)),
  cancel: nothing,
  metadata: fields.map((known) => pack({ metadata: {}, ...known })),
  accept: nothing,
  end: nothing,
  stop: nothing,
  credit: fc.nat(40).map(u32),
  grant: fc.nat(3).map((access) => grantBody({ access })),
  revoke: nothing,
  health: fields.map((known) => pack({ serving: true, notServing: [], ...known })),
  drain: nothing,
}
const callId = mostly(fc.integer({ min: 2, max: 15 }), fc.nat(2 ** 32 - 1))
const methodId = mostly(fc.nat(6), fc.nat(0xffff))
const ofType = (name, header) =>
  fc.record({ callId, methodId, body: bodies[name], ...header }).map((parts) => frame(Type[name], parts))

/** `side` is the lowest bit of the ids of the fuzzer's own calls. */
function conversation(side) {
  const own = fc.integer({ min: 1, max: 7 }).map((id) => id * 2 + side)
  const theirs = own.map((id) => id ^ 1)
  const options = fc.tuple(fields, payload).map(([known, input]) => prefixed(known, input))
  const plausible = fc.oneof(
    ofType('call', { callId: own }),
    ofType('call', { callId: own, flags: fc.constant(1), body: options }),
    ofType('oneway', { callId: fc.constant(0), methodId: fc.constant(7), body: payload }),
    ...['item', 'item', 'end', 'cancel'].map((name) => ofType(name, { callId: own })),
    ...['item', 'reply', 'error', 'metadata', 'accept', 'stop'].map((name) => ofType(name, { callId: theirs })),
  )
  const cutUp = fc.tuple(plausible, fc.nat(4), fc.boolean()).map(([whole, slot, isGivenUp]) => {
    const last = isGivenUp
      ? frame(Type.abort, { methodId: slot })
      : frame(Type.segment, { methodId: slot, body: whole.subarray(12) })
    return Buffer.concat([begin(whole, { slot }), last])
  })
  const wild = fc.oneof(
    ...Object.keys(bodies).map((name) => ofType(name)),
    fc
      .tuple(fc.nat(255), fc.record({ callId, methodId, flags: fc.nat(255), body: junk }))
      .map((parts) => frame(...parts)),
    fc.tuple(plausible, fc.nat(), fc.integer({ min: 1, max: 255 })).map(corrupt),
  )
  return fc.array(mostly(mostly(plausible, cutUp), wild), { minLength: 1, maxLength: 30, size: 'max' })
}

function corrupt([bytes, position, mask]) {
  const copy = Buffer.from(bytes)
  copy[position % copy.length] ^= mask
  return copy
}

const termNames = [...Object.keys(terms), 'credentials', 'regions', 'serving', 'notServing']
const greeting = (build) =>
  fc.oneof(
    fc.dictionary(fc.constantFrom(...termNames), anyValue, { maxKeys: 2 }).map(build),
    fc.tuple(fc.constant(build()), fc.nat(), fc.integer({ min: 1, max: 255 })).map(corrupt),
    junk.filter((bytes) => bytes.length > 0),
  )

/** Collects what the library caught but did not foresee, such as a TypeError in a parser. */
function surpriseLogger(surprises) {
  const log = ({ err, reason }) => {
    const text = err?.message ?? reason ?? ''
    if (/^Cannot handle what|^The handshake failed|^Cannot connect to \S+: (?!the|no)/.test(text)) surprises.push(text)
  }
  return { debug: log, info: log, warn: log, error: log }
}

/** Resolves once the other end has read everything, or has closed. */
async function sayAll(peer, frames) {
  await peer.send(...frames, frame(Type.ping, { callId: 0xfeed }))
  for (let pong = await peer.next(Type.pong); pong && pong.callId !== 0xfeed; ) pong = await peer.next(Type.pong)
  await peer.close()
}

describe.each(['tcp', 'shm'])('over %s', { timeout: timeoutMs }, (scheme) => {
  async function fuzzServer(arbitrary, count, attack) {
    const surprises = []
    const { server, bystander } = await serveSubject(scheme, { logger: surpriseLogger(surprises) })
    const property = fc.asyncProperty(arbitrary, async (input) => {
      await attack(server.address, input)
      expect(await bystander.echo('still here')).toBe('still here')
      expect(surprises.splice(0)).toEqual([])
    })
    await fc.assert(property, runs(count))
    await expect.poll(() => server.stats()).toMatchObject({ connections: 1, activeCalls: 0 })
  }

  async function fuzzClient(arbitrary, count, script, use) {
    let input
    const surprises = []
    const listener = await RawPeer.listen(scheme, (peer) => void script(peer, input))
    onTestFinished(() => listener.close())
    const property = fc.asyncProperty(arbitrary, async (next) => {
      input = next
      await use(connect(listener.address, { reconnect: false, logger: surpriseLogger(surprises) }))
      expect(surprises.splice(0)).toEqual([])
    })
    await fc.assert(property, runs(count))
  }

  it('a server survives any hello', async () => {
    await fuzzServer(greeting(hello), 100, async (address, bytes) => {
      const peer = await RawPeer.dial(address)
      await peer.send(bytes)
      await peer.close(1000)
    })
  })

  it('a server survives any frames', async () => {
    await fuzzServer(conversation(0), 200, async (address, frames) => {
      await sayAll(await RawPeer.connect(address), [...bindings, ...frames])
    })
  })

  it('a connect settles after any welcome', async () => {
    const script = async (peer, bytes) => {
      await peer.next(Type.hello)
      await peer.send(bytes)
      await peer.close(1000)
    }
    await fuzzClient(greeting(welcome), 100, script, (connecting) =>
      connecting.then(
        (connection) => connection.close({ graceMs: 0 }),
        (error) => expect(error.name).toBe('RpcError'),
      ),
    )
  })

  it('every kind of call settles after any frames', async () => {
    const script = async (peer, frames) => {
      await peer.send(welcome())
      await peer.next(Type.oneway)
      await sayAll(peer, [...bindings, ...frames])
    }
    await fuzzClient(conversation(1), 200, script, async (connecting) => {
      const connection = (await connecting).add(subject, handlers)
      const client = connection.client(subject)
      const outcomes = await Promise.allSettled([
        client.echo(1),
        client.echo(2, { onMetadata() {} }),
        collect(client.count()),
        client.gather([1, 2]),
        collect(client.mirror([1, 2])),
        client.chat().then(collect),
        client.note(),
      ])
      for (const { reason } of outcomes) expect(reason?.name ?? 'RpcError').toBe('RpcError')
      await connection.close()
      await expect.poll(() => connection.stats().activeCalls, { interval: 1 }).toBe(0)
    })
  })
})
