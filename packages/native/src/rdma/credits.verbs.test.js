import { setTimeout as sleep } from 'node:timers/promises'
import { expect, test } from 'vitest'
import { read } from '../../../core/src/link-contract/harness.fixture.js'
import { connectPair, countNotReady, openMemory, pattern, rdmaSubject, until } from './links.fixture.js'

const withDepth = (queueDepth, poll) => ({ poll, rdma: { queueDepth, bufferBytes: 1024 } })

test.each([
  [1, 1, 'adaptive'],
  [2, 2, 'event'],
  [3, 64, 'adaptive'],
  [64, 1, 'busy'],
  [undefined, undefined, 'adaptive'],
  [5, undefined, 'event'],
])('queues of %s and %s, polled in %s mode, survive a flood both ways', async (dialler, listener, poll) => {
  const before = countNotReady()
  const { client, server } = await connectPair(rdmaSubject(withDepth(dialler, poll), withDepth(listener, poll)))
  const frames = Array.from({ length: 200 }, (_, index) => pattern(600, index))
  await Promise.all([client.send(...frames), server.send(...frames)])
  for (const end of [client, server]) {
    await until(() => end.frames.length === frames.length)
    expect(Buffer.concat(end.frames).equals(Buffer.concat(frames))).toBe(true)
    expect(end.errors).toEqual([])
  }
  expect(countNotReady()).toBe(before)
})

test('a peer that takes nothing gets as many batches as it gave credit for, and a goodbye still reaches it', async () => {
  const { client, server } = await connectPair(rdmaSubject(withDepth(8, 'adaptive')), { start: false })
  client.start()
  let sent = 0
  while (client.tryPut(pattern(1000, sent))) sent++
  await sleep(50)
  // The hello has spent one credit, and one batch waits for a credit.
  expect([sent, client.tryPut(pattern(1000))]).toEqual([8, false])
  await client.link.close(1000)
  server.start()
  await until(() => server.errors.length > 0)
  expect(server.frames).toHaveLength(8)
})

test('replies carry the credit, so a conversation costs one SEND a message', async () => {
  const { client, server } = await connectPair(rdmaSubject())
  server.onFrame = () => void server.send('pong')
  client.onFrame = () => void (client.frames.length < 200 && client.send('ping'))
  await client.send('ping')
  await client.texts(200)
  // The client's other two are its hello, and the credit for the last pong.
  expect([client.link.stats().sends, server.link.stats().sends]).toEqual([202, 200])
})

test('a busy connection borrows buffers, and gives them back once it is idle', async () => {
  const { client, server } = await connectPair(rdmaSubject())
  const pinned = () => client.link.stats().pinnedBytes + server.link.stats().pinnedBytes
  const guaranteed = pinned()
  await client.send(...Array.from({ length: 50 }, () => pattern(8000)))
  await until(() => server.frames.length === 50)
  expect(pinned()).toBeGreaterThan(3 * guaranteed)
  await until(() => pinned() === guaranteed)
  await client.send('afterwards')
  expect((await server.texts(51)).at(-1)).toBe('afterwards')
})

test('batches do not wait for transfers to give up their slots', async () => {
  const subject = rdmaSubject()
  const allocate = await openMemory(subject, 2 ** 20)
  const { client, server } = await connectPair(subject)
  const [remote, local] = [await allocate(4096), await allocate(4096)]
  const grant = await server.link.grant(remote.extent, 'r')
  await server.send('granted')
  await client.texts(1)
  const reads = Promise.all(Array.from({ length: 100 }, () => read(client.link, grant, local.extent)))
  await null
  expect(client.tryPut('meanwhile')).toBe(true)
  client.link.flush()
  await reads
  expect(await server.texts(1)).toEqual(['meanwhile'])
})
