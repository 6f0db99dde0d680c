// What a peer can make a server hold or repeat is in proportion to what it sends, and within the memory budget.
import { once } from 'node:events'
import { connect as connectSocket } from 'node:net'
import { describe, expect, onTestFinished, test } from 'vitest'
import { range, retainedBytes } from '../support/index.js'
import { testDecodingCosts } from './decoding-costs.fixture.js'
import { rawClient } from './raw-ends.js'
import { begin, bind, frame, hello, pack, Type, u32 } from './raw-peer.js'
import { bindings, Id, serveSubject } from './subject.js'

const MiB = 2 ** 20
const call = (methodId, callId, body) => frame(Type.call, { methodId, callId, body })

/** A TCP client that shakes hands, and from then on reads nothing. */
async function deafClient(server) {
  const socket = connectSocket(Number(new URL(server.address).port), '127.0.0.1').on('error', () => {})
  onTestFinished(() => socket.destroy())
  const send = (...frames) => {
    const batch = Buffer.concat(frames)
    return new Promise((resolve) => socket.write(Buffer.concat([u32((batch.length << 8) | 1), batch]), resolve))
  }
  socket.write('rdma-rpc\r\n\x02\0\0\0')
  await once(socket, 'data')
  send(hello())
  await once(socket, 'data')
  socket.pause()
  send(frame(Type.ready, { body: pack({ regions: [] }) }), ...bindings)
  await expect.poll(() => server.stats().connections).toBe(2)
  return { send }
}

describe.each(['tcp', 'shm'])('over %s', (scheme) => testDecodingCosts(scheme))

test('an announced length takes no memory until its bytes come', async () => {
  const { server } = await serveSubject('tcp')
  const peer = await rawClient(server)
  const before = await retainedBytes()
  const header = frame(Type.call, { callId: 2, length: 64 * MiB })
  const more = (slot) => frame(Type.segment, { methodId: slot, body: Buffer.alloc(100) })
  await peer.send(...range(5).flatMap((slot) => [begin(header, { slot }), more(slot)]), frame(Type.ping))
  await peer.next(Type.pong)
  expect(await retainedBytes()).toBeLessThan(before + MiB)
  expect(server.stats().memoryBytes).toBe(500)
  await peer.close()
  await expect.poll(() => server.stats().memoryBytes).toBe(0)
})

test('a large message may come in pieces of any size', async () => {
  const { server } = await serveSubject('tcp')
  const peer = await rawClient(server)
  const body = pack(range(10_000).map((index) => `${index}`))
  const cuts = [0, 0, 1, 3, 10, 50, 150, 400, 20_000, body.length]
  const pieces = cuts.slice(1).map((end, index) => frame(Type.segment, { body: body.subarray(cuts[index], end) }))
  await peer.send(...bindings, begin(frame(Type.call, { callId: 2, length: body.length })), ...pieces)
  expect((await peer.next(Type.reply)).body.equals(body)).toBe(true)
})

test('bindings beyond the ordinary count against the budget', async () => {
  const { server, bystander } = await serveSubject('tcp', { maxMemoryBytes: MiB })
  const peer = await rawClient(server)
  await peer.send(...range(5000).map((id) => bind(id, `a/${id}`, 'unary')))
  expect(await peer.farewell()).toMatch('maxMemoryBytes')
  expect([await bystander.echo(1), server.stats().memoryBytes]).toEqual([1, 0])
})

test.each([
  ['replies', (index) => [call(Id.echo, 2 + 2 * index, pack('x'.repeat(60_000)))]],
  ['pongs', () => range(5000).map(() => frame(Type.ping))],
])('%s that a client does not read stay within the budget, and cost it its connection', async (_, framesOf) => {
  const { server, bystander } = await serveSubject('tcp', { maxMemoryBytes: 8 * MiB, maxMessageBytes: MiB })
  const deaf = await deafClient(server)
  let peakBytes = 0
  for (let index = 0; index < 400 && server.stats().connections === 2; index++) {
    await deaf.send(...framesOf(index))
    expect(await bystander.echo(index)).toBe(index)
    peakBytes = Math.max(peakBytes, server.stats().memoryBytes)
  }
  await expect.poll(() => server.stats()).toMatchObject({ connections: 1, memoryBytes: 0 })
  expect(peakBytes).toBeGreaterThan(4 * MiB)
  expect(peakBytes).toBeLessThan(12 * MiB)
})
