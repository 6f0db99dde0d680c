// What docs/protocol/frames.md lets a later release, or another implementation, send to this one.
import { describe, expect, it, vi } from 'vitest'
import { collect, dial, failureOf, localServer, range } from '../support/index.js'
import { clientOfRaw, rawClient, rawServer } from './raw-ends.js'
import { frame, grantBody, hello, pack, prefixed, Type, u32, unpack, welcome } from './raw-peer.js'
import { bindings, Id, serveSubject, subject } from './subject.js'

const extra = Buffer.alloc(5, 0xff)
const grown = (body) => Buffer.concat([body, extra])
const nested = (levels) => range(levels).reduce((inner) => [inner], 1)
const echo = (fields, callId = 2) => frame(Type.call, { flags: 1, callId, body: prefixed(fields, pack('hi')) })

describe.each(['tcp', 'shm'])('over %s', (scheme) => {
  async function sendToServer(...frames) {
    const peer = await rawClient((await serveSubject(scheme)).server)
    await peer.send(...bindings, ...frames)
    return peer
  }

  const answerOf = async (peer, type = Type.reply) => unpack((await peer.next(type)).body)

  it('a later server can add terms, flags, fields, codes and optional frames', async () => {
    const greeting = [frame(210), welcome({ compression: ['zstd'] }), frame(211, { body: extra })]
    const { connection, peer } = await clientOfRaw(scheme, {}, greeting)
    const client = connection.client(subject)
    const onMetadata = vi.fn()
    const echoed = client.echo(1, { onMetadata })
    const { callId } = await peer.next(Type.call)
    await peer.send(
      frame(Type.health, { flags: 0x80, body: pack({ serving: true, notServing: [], load: 2 }) }),
      frame(255, { callId, body: extra }),
      frame(Type.metadata, { callId, body: pack({ metadata: { a: 'b' }, more: true }) }),
      frame(Type.reply, { flags: 0xfd, callId, body: pack('hi') }),
    )
    expect([await echoed, onMetadata.mock.calls]).toEqual(['hi', [[{ a: 'b' }]]])

    const failed = failureOf(client.echo(2))
    const body = prefixed({ code: 17, message: 'new', reason: 'later', encoding: 'later', retryMs: 3 }, extra)
    await peer.send(frame(Type.error, { flags: 0xfe, callId: (await peer.next(Type.call)).callId, body }))
    expect(await failed).toMatchObject({ code: 'UNKNOWN', message: 'new', reason: 'later' })

    const lost = failureOf(client.echo(3))
    await peer.next(Type.call)
    await peer.send(frame(Type.goodbye, { body: pack({ code: 17, message: 'moved', to: 'elsewhere' }) }))
    expect((await lost).message).toMatch('closed the connection: moved')
  })

  describe('a body of a fixed size', () => {
    it('may grow in a credit', async () => {
      const item = frame(Type.item, { callId: 2, body: pack(Buffer.alloc(2000)) })
      const peer = await sendToServer(frame(Type.call, { methodId: Id.mirror, callId: 2 }), item)
      const cost = (await peer.next(Type.item)).body.length + 32
      await peer.next(Type.credit)
      await peer.send(item, frame(Type.credit, { callId: 2, body: grown(u32(cost)) }))
      expect(await answerOf(peer, Type.item)).toHaveLength(2000)
    })

    it('may grow in a begin and an abort', async () => {
      const call = frame(Type.call, { callId: 2, body: pack('hi') })
      const begin = frame(Type.begin, { body: grown(Buffer.concat([call.subarray(0, 12), u32(0), u32(0)])) })
      const more = frame(Type.segment, { body: call.subarray(12) })
      expect(await answerOf(await sendToServer(begin, frame(Type.abort, { body: extra }), begin, more))).toBe('hi')
    })

    it('may grow in a grant, a revoke, a ping, a pong, a cancel, an end and a drain', async () => {
      const peer = await sendToServer(
        frame(Type.grant, { callId: 1, body: grown(grantBody()) }),
        frame(Type.revoke, { callId: 1, body: extra }),
        frame(Type.ping, { callId: 9, body: extra }),
        frame(Type.pong, { body: extra }),
        frame(Type.call, { methodId: Id.hang, callId: 2 }),
        frame(Type.cancel, { callId: 2, body: extra }),
        frame(Type.call, { methodId: Id.gather, callId: 4 }),
        frame(Type.end, { callId: 4, body: extra }),
        frame(Type.drain, { body: extra }),
      )
      const ids = []
      for (const type of [Type.revoked, Type.pong, Type.reply, Type.drained]) ids.push((await peer.next(type)).callId)
      expect(ids).toEqual([1, 9, 4, 0])
    })

    it("may grow in a handler's accept, end and reply to a stream", async () => {
      const { connection, peer } = await clientOfRaw(scheme)
      const opened = connection.client(subject).chat()
      const { callId } = await peer.next(Type.call)
      await peer.send(
        frame(Type.accept, { callId, body: extra }),
        frame(Type.item, { callId, body: pack('hi') }),
        ...[Type.stop, Type.end, Type.reply].map((type) => frame(type, { callId, body: extra })),
      )
      expect(await collect(await opened)).toEqual(['hi'])
    })

    it.each([
      ['credit', frame(Type.credit, { callId: 2, body: Buffer.alloc(3) }), 'credit frame is too short'],
      ['begin', frame(Type.begin, { body: Buffer.alloc(19) }), 'without its header'],
      ['grant', frame(Type.grant, { callId: 1, body: grantBody().subarray(0, 23) }), 'grant is too short'],
    ])('may not shrink in a %s', async (_, short, why) => {
      const peer = await sendToServer(frame(Type.call, { methodId: Id.chat, callId: 2 }), short)
      expect(await peer.farewell()).toMatch(why)
    })
  })

  describe('an integer of 64 bits', () => {
    it("is accepted in a call's fields", async () => {
      expect(await answerOf(await sendToServer(echo({ timeoutMs: 2n ** 53n - 1n, streamWindowBytes: 64n })))).toBe('hi')
    })

    it('is accepted in terms, region ids and codes', async () => {
      const { connection, peer } = await clientOfRaw(scheme, {}, [
        frame(Type.grant, { callId: 5, body: grantBody() }),
        welcome({ maxMessageBytes: 2n ** 32n, regions: [['table', 5n]] }),
      ])
      expect(connection.region('table', 'r').byteLength).toBe(64)
      const failed = failureOf(connection.client(subject).echo(1))
      const { callId } = await peer.next(Type.call)
      await peer.send(frame(Type.error, { callId, body: prefixed({ code: 5n, message: '' }) }))
      expect((await failed).code).toBe('NOT_FOUND')
    })

    it.each([2n ** 53n, -1n])('is refused at %s', async (timeoutMs) => {
      expect(await (await sendToServer(echo({ timeoutMs }))).farewell()).toMatch('field timeoutMs')
    })
  })

  describe('an unknown key', () => {
    it('may nest the fields 16 levels deep, and no more', async () => {
      const peer = await sendToServer(echo({ later: nested(15) }))
      expect(await answerOf(peer)).toBe('hi')
      await peer.send(echo({ later: nested(16) }, 4))
      expect(await peer.farewell()).toMatch('nests too deeply')
    })

    it("may fill a call's fields to maxMetadataBytes, and no more", async () => {
      const ofBytes = (bytes) => ({ later: 'x'.repeat(bytes - pack({ later: 'x'.repeat(500) }).length + 500) })
      const peer = await sendToServer(echo(ofBytes(1024)))
      expect(await answerOf(peer)).toBe('hi')
      await peer.send(echo(ofBytes(1025), 4))
      expect(await peer.farewell()).toMatch('too long')
    })

    it('may fill a hello to 3,840 bytes over maxMetadataBytes, and no more', async () => {
      const { server } = await serveSubject(scheme, { maxMetadataBytes: 1000 })
      const rest = hello({ later: 'x'.repeat(500) }).length - 12 - 500
      const [fits, over] = [await rawClient(server, 'dial'), await rawClient(server, 'dial')]
      await fits.send(hello({ later: 'x'.repeat(4840 - rest) }))
      await over.send(hello({ later: 'x'.repeat(4841 - rest) }))
      expect(await fits.next(Type.welcome)).toBeDefined()
      expect(await over.farewell()).toMatch('maxMetadataBytes')
    })
  })

  it('the highest call id is served', async () => {
    const peer = await sendToServer(echo({}, 2 ** 30 - 2))
    expect((await peer.next(Type.reply)).callId).toBe(2 ** 30 - 2)
  })
})

it('an offer of an unfamiliar shm name or link counts as none', async () => {
  // A live server has the name, so a client that dialled it would end up there.
  const other = await localServer({}, `shm://auto2-${crypto.randomUUID().replaceAll('-', '')}`)
  const offer = frame(Type.offer, { body: pack({ shm: other.address.slice('shm://'.length), quicPort: 1 }) })
  const answers = [offer, welcome()]
  const address = await rawServer('tcp', (peer) => peer.send(answers.shift()))
  const connection = await dial(address.replace('tcp', 'auto'), { reconnect: false })
  expect([connection.transport, other.stats().connections]).toEqual(['tcp', 0])
})
