// The frames that conversation.txt lacks, written from docs/protocol/frames.md. A real end writes and reads each.
// A failure here is a break of the protocol. Mend the code, not the bytes.
import { once } from 'node:events'
import { RpcError } from 'rdma-rpc'
import { describe, expect, it, onTestFinished, vi } from 'vitest'
import { SessionPeer } from '../../packages/rpc/dist/connection/peer.js'
import { collect, failureOf, localServer } from '../support/index.js'
import { hex, literal, nextHex } from './literal.js'
import { clientOfRaw, rawClient } from './raw-ends.js'
import { addressOn, bind, frame, pack, Type, unpack, welcome } from './raw-peer.js'
import { bindings, handlers, Id, subject } from './subject.js'

/** Sends a real server `frames`. The vectors call method 0, which is `echo` unless `first` binds another. */
async function toServer(overrides, frames, first = bindings) {
  const server = await localServer({}, addressOn('tcp'))
  server.add(subject, { ...handlers, ...overrides })
  const peer = await rawClient(server)
  await peer.send(...first, ...frames)
  return { server, peer }
}

async function fromClient(options) {
  const { connection, peer } = await clientOfRaw('tcp', options)
  return { connection, peer, client: connection.client(subject) }
}

const call = (methodId = Id.echo) => frame(Type.call, { methodId, callId: 2, body: pack(1) })
const reply = (callId = 2) => frame(Type.reply, { callId, body: pack('done') })
const errorOf = (code, flags = '00') =>
  `18000000 03 ${flags} 0000 02000000  11000000 82 a4'code' ${code} a7'message' a1'm' 000000`

describe.each([
  ['CANCELLED', '01'],
  ['UNKNOWN', '02'],
  ['INVALID_ARGUMENT', '03'],
  ['DEADLINE_EXCEEDED', '04'],
  ['NOT_FOUND', '05'],
  ['ALREADY_EXISTS', '06'],
  ['PERMISSION_DENIED', '07'],
  ['RESOURCE_EXHAUSTED', '08'],
  ['FAILED_PRECONDITION', '09'],
  ['ABORTED', '0a'],
  ['OUT_OF_RANGE', '0b'],
  ['UNIMPLEMENTED', '0c'],
  ['INTERNAL', '0d'],
  ['UNAVAILABLE', '0e'],
  ['DATA_LOSS', '0f'],
  ['UNAUTHENTICATED', '10'],
])('the code %s, 0x%s,', (code, number) => {
  it('is written', async () => {
    const { peer } = await toServer({ echo: () => Promise.reject(new RpcError(code, 'm')) }, [call()])
    expect(await nextHex(peer, Type.error)).toBe(hex(errorOf(number)))
  })

  it('is read', async () => {
    const { client, peer } = await fromClient()
    const failed = failureOf(client.echo(1))
    await peer.next(Type.call)
    await peer.send(literal(errorOf(number)))
    expect(await failed).toMatchObject({ code, message: 'm' })
  })
})

describe('the flag that no handler saw a call', () => {
  it('is written', async () => {
    const { peer } = await toServer({}, [call()], [bind(0, 'subject/missing', 'unary')])
    expect((await nextHex(peer, Type.error)).slice(8, 24)).toBe(hex('03 01 0000 02000000'))
  })

  it('is read, and lets the call be tried again', async () => {
    const { client, peer } = await fromClient({ retries: 1 })
    const echoed = client.echo(1)
    await peer.next(Type.call)
    await peer.send(literal(errorOf('0e', '01')))
    void peer.next(Type.call).then((again) => again && peer.send(reply(again.callId)))
    expect(await echoed).toBe('done')
  })
})

describe.each([
  ['CANCELLED', 'AbortError', '00000000 04 00 0000 02000000'],
  ['DEADLINE_EXCEEDED', 'TimeoutError', '00000000 04 01 0000 02000000'],
])('a cancel for %s', (code, cause, bytes) => {
  it('is written', async () => {
    const { client, peer } = await fromClient()
    const controller = new AbortController()
    const failed = failureOf(client.hang(1, { signal: controller.signal }))
    await peer.next(Type.call)
    controller.abort(new DOMException('enough', cause))
    expect([(await failed).code, await nextHex(peer, Type.cancel)]).toEqual([code, hex(bytes)])
  })

  it('is read', async () => {
    let reason
    const hang = async (_, { signal }) => {
      await once(signal, 'abort')
      reason = signal.reason
    }
    await toServer({ hang }, [call(Id.hang), literal(bytes)])
    await expect.poll(() => reason?.code).toBe(code)
  })
})

describe("a call's timeoutMs and streamWindowBytes", () => {
  const bytes = `29000000 01 01 0000 02000000
    23000000 82 a9'timeoutMs' cdea60 b1'streamWindowBytes' cd0800 00  01`

  function stopClock() {
    const now = vi.spyOn(performance, 'now').mockReturnValue(1000)
    onTestFinished(() => now.mockRestore())
  }

  it('are written', async () => {
    const { client, peer } = await fromClient()
    stopClock()
    const items = collect(client.count(1, { timeoutMs: 60_000, streamWindowBytes: 2048 }))
    const written = await nextHex(peer, Type.call)
    await peer.send(frame(Type.reply, { callId: 2 }))
    expect([written, await items]).toEqual([hex(bytes), []])
  })

  it('are read', async () => {
    stopClock()
    // The first item spends more than the window of the handshake.
    const count = (_, { remainingMs }) => ['x'.repeat(1500), remainingMs]
    const { peer } = await toServer({ count }, [literal(bytes)], [bind(0, 'subject/count', 'server-stream')])
    await peer.next(Type.item)
    expect(unpack((await peer.next(Type.item)).body)).toBe(60_000)
  })
})

describe('binary metadata', () => {
  const metadata = { k: Uint8Array.of(1, 2) }
  const fields = `81 a8'metadata' 81 a1'k' c7 02 10 0102`
  const request = `19000000 01 01 0000 02000000  12000000 ${fields} 0000  01`
  const answer = `12000000 05 00 0000 02000000  ${fields}`

  it('is written and read by a caller', async () => {
    const { client, peer } = await fromClient()
    const onMetadata = vi.fn()
    const echoed = client.echo(1, { metadata, onMetadata })
    const written = await nextHex(peer, Type.call)
    await peer.send(literal(answer), reply())
    await echoed
    expect([written, onMetadata.mock.calls]).toEqual([hex(request), [[metadata]]])
  })

  it('is read and written by a handler', async () => {
    const echo = (_, context) => void Object.assign(context.replyMetadata, context.metadata)
    const { peer } = await toServer({ echo }, [literal(request)])
    expect(await nextHex(peer, Type.metadata)).toBe(hex(answer))
  })
})

describe('stop', () => {
  const bytes = '00000000 09 00 0000 02000000'

  it('is written', async () => {
    const gather = async (items, { signal }) => {
      for await (const _ of items) break
      await once(signal, 'abort')
    }
    const opening = frame(Type.call, { methodId: Id.gather, callId: 2 })
    const { peer } = await toServer({ gather }, [opening, frame(Type.item, { callId: 2, body: pack(1) })])
    expect(await nextHex(peer, Type.stop)).toBe(hex(bytes))
  })

  it('is read, and the call goes on', async () => {
    const { client, peer } = await fromClient()
    let isClosed = false
    function* input() {
      try {
        for (let count = 0; count < 1000; count++) yield 'x'.repeat(2000)
      } finally {
        isClosed = true
      }
    }
    const gathered = client.gather(input())
    await peer.next(Type.item)
    await peer.send(literal(bytes))
    await expect.poll(() => isClosed).toBe(true)
    await peer.send(reply())
    expect(await gathered).toBe('done')
  })
})

describe('health', () => {
  const bytes = `1e000000 27 00 0000 00000000  82 a7'serving' c3 aa'notServing' 91 a7'subject'`

  it('is written', async () => {
    const { server, peer } = await toServer({}, [call()])
    await peer.next(Type.reply)
    server.setServing(false, subject)
    expect(await nextHex(peer, Type.health)).toBe(hex(bytes))
  })

  it('is read', async () => {
    const { connection, peer } = await fromClient()
    await peer.send(literal(bytes), frame(Type.ping))
    await peer.next(Type.pong)
    expect(SessionPeer.sessionOf(connection.peers()[0]).health).toEqual({ serving: true, notServing: ['subject'] })
  })
})

describe('ping and pong', () => {
  it('are written and read by the end that asks', async () => {
    const { peer } = await fromClient({ keepalive: { intervalMs: 20, timeoutMs: 600_000 } })
    const ping = '00000000 25 00 0000 00000000'
    expect(await nextHex(peer, Type.ping)).toBe(hex(ping))
    await peer.send(literal('00000000 26 00 0000 00000000'))
    expect(await nextHex(peer, Type.ping)).toBe(hex(ping))
  })

  it('are read and written by the end that answers', async () => {
    const { peer } = await toServer({}, [literal('00000000 25 00 0000 04030201')])
    expect(await nextHex(peer, Type.pong)).toBe(hex('00000000 26 00 0000 04030201'))
  })
})

describe('begin, segment and abort', () => {
  it('are written', async () => {
    // A ring holds little of the message, so it is still under way when it is cancelled.
    const { connection, peer } = await clientOfRaw('shm', {}, [welcome({ maxMessageBytes: 2 ** 25 })])
    const controller = new AbortController()
    const failed = failureOf(connection.client(subject).echo(Buffer.alloc(2 ** 24), { signal: controller.signal }))
    const begin = await nextHex(peer, Type.begin)
    const head = await nextHex(peer, Type.segment)
    controller.abort()
    await failed
    // The sender chooses the slot, and the length of each segment.
    const slot = begin.slice(12, 16)
    expect(slot).toMatch(/^0[0-4]00$/)
    expect([begin, head, await nextHex(peer, Type.abort)]).toEqual([
      hex(`14000000 40 00 ${slot} 00000000  08000000 01 00 0000 02000000  01000000 00000001`),
      hex(`0c000000 41 00 ${slot} 00000000  c7 05 06 0d 00000000  00000001`),
      hex(`00000000 42 00 ${slot} 00000000`),
    ])
  })

  it('are read', async () => {
    const frames = [
      '14000000 40 00 0400 00000000  04000000 01 00 0000 02000000  00000000 00000000',
      `02000000 41 00 0400 00000000  a3 'x'`,
      '00000000 42 00 0400 00000000',
      '14000000 40 00 0400 00000000  04000000 01 00 0000 04000000  00000000 00000000',
      `02000000 41 00 0400 00000000  a3 'a'`,
      `02000000 41 00 0400 00000000  'bc'`,
    ]
    const { peer } = await toServer({}, frames.map(literal))
    expect(await nextHex(peer, Type.reply)).toBe(hex(`04000000 02 00 0000 04000000  a3 'abc'`))
  })
})
