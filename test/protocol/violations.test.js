import { connect, method, service, value } from 'rdma-rpc'
import { describe, expect, it, onTestFinished } from 'vitest'
import { dial, failureOf, range, retainedBytes } from '../support/index.js'
import { rawServer } from './raw-ends.js'
import {
  begin,
  bind,
  fieldsOf,
  frame,
  grantBody,
  hello,
  pack,
  prefixed,
  RawPeer,
  Type,
  u32,
  unpack,
  welcome,
} from './raw-peer.js'
import { bindings, Id, serveSubject, subject } from './subject.js'

const call = (methodId, callId, body) => frame(Type.call, { methodId, callId, body })
const beginOf = (slot, length, type = Type.call, parts) => begin(frame(type, { callId: 2, length }), { slot, ...parts })
const item = (bytes) => frame(Type.item, { callId: 2, body: pack('x'.repeat(bytes)) })
const grant = (id, fields) => frame(Type.grant, { callId: id, body: grantBody(fields) })

const beforeHandshake = [
  ['a call', [call(0, 2)], 'does not fit the handshake'],
  ['a grant', [grant(1)], 'does not fit the handshake'],
  ['a hello that is no map', [frame(Type.hello, { body: pack([1]) })], 'holds no map'],
  ['a hello that is cut short', [frame(Type.hello, { body: pack({ maxDepth: 1 }).subarray(0, 5) })], 'malformed'],
  ['a hello without a limit', [hello({ maxDepth: undefined })], /maxDepth|malformed/],
  ['credentials that are no metadata', [hello({ credentials: { token: 1 } })], 'field credentials'],
  ['a window of zero', [hello({ streamWindowBytes: 0 })], 'field streamWindowBytes'],
  ['the start of a large message', [beginOf(0, 2 ** 20, Type.hello)], 'over the limit'],
]

const afterHandshake = [
  ['half a header', [Buffer.alloc(5)], 'ends within the header'],
  ['a length beyond the batch', [frame(Type.ping, { length: 2 ** 32 - 1 })], 'longer than its batch'],
  ['an unknown type', [frame(100)], 'type 100'],
  ['an unknown type for a call that is not open', [frame(12, { callId: 2 })], 'type 12'],
  ['a second hello', [hello()], 'type 32'],
  ['an unbound method', [call(99, 2)], 'without binding it'],
  ['a gap in the method ids', [bind(99, 'a/b', 'unary')], 'out of order'],
  ["a call id of the server's", [call(Id.echo, 3)], 'may not open a call'],
  ['a call id that is open', [call(Id.hang, 2), call(Id.hang, 2)], 'twice'],
  ['a call to a one-way method', [call(Id.note, 2)], 'mistook the kind'],
  ['options longer than their call', [frame(Type.call, { flags: 1, callId: 2, body: u32(99) })], 'longer than'],
  [
    'metadata over the limit',
    [frame(Type.call, { flags: 1, callId: 2, body: prefixed({ metadata: { a: 'x'.repeat(2000) } }) })],
    'too long',
  ],
  ['an item for a call without a stream', [call(Id.hang, 2), item(1)], 'does not fit a call'],
  ['items past the window', [call(Id.ignore, 2), item(2000), item(1)], 'more than the window'],
  ['an item after the end', [call(Id.ignore, 2), frame(Type.end, { callId: 2 }), item(1)], 'after the end'],
  ['unearned credit', [call(Id.chat, 2), frame(Type.credit, { callId: 2, body: u32(1) })], 'more credit'],
  ['a message over the limit', [beginOf(0, 2 ** 31)], 'over the limit'],
  ['a segment without a beginning', [frame(Type.segment, { body: u32(0) })], 'does not fit what slot'],
  [
    'attachments over the limit',
    [beginOf(0, 1, Type.call, { attachments: 1, attachedBytes: 2 ** 31 })],
    'over the limit',
  ],
  [
    'more attachments than their bytes allow',
    [beginOf(0, 1, Type.call, { attachments: 9 })],
    'parts that it cannot have',
  ],
  ['a segmented message of nothing', [beginOf(0, 0)], 'parts that it cannot have'],
  [
    'an attachment of another length than announced',
    [beginOf(0, 0, Type.call, { attachments: 1, attachedBytes: 20_000 }), frame(Type.segment, { body: u32(30_000) })],
    'the lengths announced',
  ],
  ['a slot out of range', [beginOf(5, 10)], 'does not fit what slot'],
  ['more than was announced', [beginOf(0, 2), frame(Type.segment, { body: u32(0) })], 'longer than announced'],
  ['a grant id that is open', [grant(1), grant(1)], 'twice'],
  ['a grant that wraps around', [grant(1, { addr: 2n ** 64n - 1n })], 'malformed'],
  ['a revocation of nothing', [frame(Type.revoke, { callId: 1 })], 'not open'],
  ['an acknowledgement of nothing', [frame(Type.revoked, { callId: 1 })], 'never asked for'],
  ['an answer to no drain', [frame(Type.drained)], 'type 41'],
]

describe.each(['tcp', 'shm'])('over %s', (scheme) => {
  async function open(server, how) {
    const peer = await RawPeer[how](server.address)
    onTestFinished(() => peer.close())
    return peer
  }

  async function expectDropped({ server, bystander }, peer, why) {
    expect(await peer.farewell()).toMatch(why)
    expect(await bystander.echo('still here')).toBe('still here')
    expect(server.stats()).toMatchObject({ connections: 1, activeCalls: 0 })
  }

  it.each(beforeHandshake)('a stranger that sends %s loses only its own connection', async (_, frames, why) => {
    const served = await serveSubject(scheme)
    const peer = await open(served.server, 'dial')
    await peer.send(...frames)
    await expectDropped(served, peer, why)
    expect(served.server.logs).toEqual([])
  })

  it.each(afterHandshake)('a client that sends %s loses only its own connection', async (_, frames, why) => {
    const served = await serveSubject(scheme)
    const peer = await open(served.server, 'connect')
    await peer.send(...bindings, ...frames)
    await expectDropped(served, peer, why)
  })

  it('a stranger cannot pile frames up while it is being authenticated', async () => {
    let connections = 0
    const served = await serveSubject(scheme, { authenticate: () => connections++ === 0 || new Promise(() => {}) })
    const peer = await open(served.server, 'dial')
    await peer.send(hello(), ...range(1000).map(() => call(0, 2)))
    await expectDropped(served, peer, 'too much before the handshake')
  })

  it('a stranger that stops halfway is dropped at the deadline', async () => {
    const served = await serveSubject(scheme, { handshakeTimeoutMs: 1500 })
    const peer = await open(served.server, 'dial')
    await peer.send(beginOf(0, 100, Type.hello))
    await expectDropped(served, peer, 'handshakeTimeoutMs')
  })

  it('large messages that are given up leave nothing behind', async () => {
    const { server } = await serveSubject(scheme)
    const peer = await open(server, 'connect')
    const before = await retainedBytes()
    await peer.send(...range(100).flatMap(() => [beginOf(0, 2 ** 22), frame(Type.abort)]), frame(Type.ping))
    expect(await peer.next(Type.pong)).toBeDefined()
    await expect.poll(retainedBytes).toBeLessThan(before + 2 ** 23)
  })

  it('a later version can add terms, flags, fields and optional frames', async () => {
    const { server } = await serveSubject(scheme)
    const peer = await open(server, 'dial')
    await peer.send(frame(200), hello({ compression: ['zstd'] }))
    expect(await peer.next(Type.welcome)).toBeDefined()
    await peer.send(
      frame(Type.ready, { body: pack({ regions: [], more: true }) }),
      ...bindings,
      frame(201, { callId: 2, body: u32(1) }),
      frame(Type.call, { flags: 0x81, callId: 2, body: prefixed({ priority: 3 }, pack('hi')) }),
    )
    expect(unpack((await peer.next(Type.reply)).body)).toBe('hi')
  })

  it.each(['subject/__proto__', 'subject/constructor', '__proto__', 'constructor/name'])(
    'the method name %s is data',
    async (name) => {
      const peer = await open((await serveSubject(scheme)).server, 'connect')
      await peer.send(bind(0, name, 'unary'), call(0, 2))
      expect(fieldsOf((await peer.next(Type.error)).body)).toMatchObject({ code: 12 })
    },
  )

  it('methods can be named __proto__ and constructor', async () => {
    const names = ['__proto__', 'constructor']
    const odd = service('__proto__', Object.fromEntries(names.map((name) => [name, method(value(), value())])))
    const { server } = await serveSubject(scheme)
    server.add(odd, Object.fromEntries(names.map((name) => [name, () => name])))
    const client = (await dial(server.address)).client(odd)
    expect(await Promise.all(names.map((name) => client[name]()))).toEqual(names)
  })

  describe('a server', () => {
    it.each([
      ['regions that are no list', welcome({ regions: {} }), 'field regions'],
      ['a reply', frame(Type.reply, { callId: 2 }), 'does not fit the handshake'],
    ])('that answers the hello with %s fails the connect', async (_, answer, why) => {
      const address = await rawServer(scheme, (peer) => peer.send(answer))
      expect((await failureOf(connect(address))).message).toMatch(why)
    })

    it('that never answers fails the connect at its timeout', async () => {
      const error = await failureOf(connect(await rawServer(scheme, () => {}), { timeoutMs: 200 }))
      expect(error.code).toBe('DEADLINE_EXCEEDED')
    })

    it.each([
      ['an item', Type.item, pack(1), 'UNAVAILABLE'],
      ['an error without fields', Type.error, u32(7), 'UNAVAILABLE'],
      ['an error of an unknown code', Type.error, prefixed({ code: 99, message: 'new' }), 'UNKNOWN'],
      ['a malformed reply', Type.reply, Buffer.of(0xdd, 0xff, 0xff, 0xff, 0xff), 'INTERNAL'],
    ])('that answers a call with %s fails that call', async (_, type, body, code) => {
      const address = await rawServer(scheme, async (peer) => {
        await peer.send(welcome())
        await peer.send(frame(type, { callId: (await peer.next(Type.call)).callId, body }))
      })
      const connection = await dial(address, { reconnect: false })
      expect((await failureOf(connection.client(subject).echo(1))).code).toBe(code)
    })
  })
})
