// Messages that are small to send, and were they decoded naively would be costly to hold or to read.
import { method, service, value } from 'rdma-rpc'
import { expect, test } from 'vitest'
import { deferred, dial, range, retainedBytes } from '../support/index.js'
import { rawClient } from './raw-ends.js'
import { bind, fieldsOf, frame, hello, inSegments, Type } from './raw-peer.js'
import { bindings, Id, serveSubject } from './subject.js'

const MiB = 2 ** 20
const call = (methodId, callId, body) => frame(Type.call, { methodId, callId, body })
const logs = service('logs', { put: method(value(), value()) })

async function growthOf(action) {
  const before = await retainedBytes()
  await action()
  return (await retainedBytes()) - before
}

export function testDecodingCosts(scheme, { peers = 20, rows = 50_000 } = {}) {
  test('the unknown fields of a hello are not kept', async () => {
    const gate = deferred()
    let asked = 0
    const { server } = await serveSubject(scheme, { authenticate: () => asked++ === 0 || gate.promise })
    const heavy = hello({ later: range(3000).map(() => ({ 1023: 0 })) })
    const strangers = await Promise.all(range(peers).map(() => rawClient(server, 'dial')))
    const grown = await growthOf(async () => {
      for (const stranger of strangers) await stranger.send(...inSegments(heavy))
      await expect.poll(() => asked).toBe(peers + 1)
    })
    expect(grown).toBeLessThan(peers * 5 * heavy.length + MiB)
  })

  test('objects with integer keys take at most twice the heap that JSON.parse needs', async () => {
    const kept = []
    const { server } = await serveSubject(scheme)
    server.add(logs, { put: (received) => kept.push(received) })
    const { put } = (await dial(server.address)).client(logs)
    const text = JSON.stringify(range(rows).map(() => ({ 200: 7, 404: 1 })))
    const parsed = await growthOf(() => kept.push(JSON.parse(text)))
    // The first large message makes the link take its buffers.
    await put(text)
    expect(await growthOf(() => put(kept[0]))).toBeLessThan(2 * parsed)
    expect(JSON.stringify(kept.at(-1))).toBe(text)
  })

  test('a Set whose members all have one hash fails its call alone', async () => {
    const { server, bystander } = await serveSubject(scheme)
    const peer = await rawClient(server)
    // Each is a bigint of ten bytes, of which the last eight are zero.
    const members = range(2000).map((index) => Buffer.of(0xc7, 10, 1, index >> 8, index, ...Buffer.alloc(8)))
    const set = Buffer.concat([Buffer.of(0xdc, 2001 >> 8, 2001 & 0xff, 0xd4, 0, 3), ...members])
    await peer.send(...bindings, ...inSegments(call(Id.echo, 2, set)))
    expect(fieldsOf((await peer.next(Type.error)).body).message).toMatch('have the same hash')
    expect([await bystander.echo(1), peer.isClosed]).toEqual([1, false])
  })

  test('a name longer than any method has ends the connection, and a long encoding is not echoed', async () => {
    const { server } = await serveSubject(scheme)
    const peer = await rawClient(server)
    await peer.send(...inSegments(bind(0, 'subject/echo', 'unary', 'e'.repeat(50_000))), call(0, 2))
    expect(fieldsOf((await peer.next(Type.error)).body).message.length).toBeLessThan(500)
    await peer.send(bind(1, 'n'.repeat(514), 'unary'))
    expect(await peer.farewell()).toMatch('too long')
  })
}
