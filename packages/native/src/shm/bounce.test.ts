import { describe, expect, test } from 'vitest'
import { connectPair, pattern, until } from '../../../core/src/link-contract/harness.fixture.js'
import { dialShm } from './dial.js'
import { countDescriptors, countMappings, newName, send } from './links.fixture.js'
import { listenShm } from './listen.js'

const subject = {
  listen: (options) => listenShm(newName(), options),
  dial: (address, options) => dialShm(address.slice('shm://'.length), options),
}
const KiB = 1024
const MiB = 1024 * KiB
// Written out, so that these tests also hold the numbers to docs/protocol/frames.md.
const [lend, bounced, freed, recall, returned] = [67, 68, 69, 70, 71]

const borrows = ({ link }) => link.bulk?.sender.buffer !== undefined
const lends = ({ link }) => link.bulk?.receiver.slab !== undefined

/** Stands in for the timer, which would take nine seconds. */
function idle({ link }, seconds) {
  for (let second = 0; second < seconds; second++) link.bulk.receiver.checkIdle()
}

async function expectIntact({ client, server }, length, sending = client.sendSegments(0, pattern(length))) {
  await sending
  await until(() => server.segments[0].reduce((sum, segment) => sum + segment.length, 0) >= length)
  expect(Buffer.concat(server.segments[0].splice(0)).equals(pattern(length))).toBe(true)
}

/** The client has borrowed the server's buffer. */
async function lendingPair() {
  const pair = await connectPair(subject)
  await expectIntact(pair, 100 * KiB)
  await until(() => borrows(pair.client))
  return pair
}

function frame(type, count, body = Buffer.alloc(0)) {
  const header = Buffer.alloc(12)
  header.writeUInt32LE(body.length)
  header[4] = type
  header.writeInt32LE(count, 8)
  return Buffer.concat([header, body])
}

test('a buffer outlasts a pause, goes back after a longer one, and is lent again on demand', async () => {
  const pair = await lendingPair()
  const mappings = countMappings()
  idle(pair.server, 8)
  await expectIntact(pair, MiB)
  idle(pair.server, 8)
  await expectIntact(pair, MiB)
  expect(borrows(pair.client)).toBe(true)
  idle(pair.server, 9)
  await until(() => !lends(pair.server))
  expect(borrows(pair.client)).toBe(false)
  await expect.poll(countMappings).toBeLessThanOrEqual(mappings - 2)
  await expectIntact(pair, MiB)
  await until(() => borrows(pair.client))
  await expectIntact(pair, 9 * MiB + 1)
})

test.each([
  ['a recall', ({ server }) => server.link.bulk.receiver.recall()],
  ['its return by the sender', ({ client }) => client.link.bulk.giveWay()],
])('a message that has filled the buffer survives %s', async (_, takeAway) => {
  const pair = await lendingPair()
  const sending = pair.client.sendSegments(0, pattern(10 * MiB))
  takeAway(pair)
  await expectIntact(pair, 10 * MiB, sending)
  expect([pair.client.errors, pair.server.errors]).toEqual([[], []])
})

test('a recall waits for room in a full ring', async () => {
  const { client, server } = await lendingPair()
  while (server.tryPut(''));
  idle(server, 9)
  await until(() => !lends(server))
  expect(borrows(client)).toBe(false)
})

test('a thread lends eight buffers at most, and then recalls an idle one sooner', async () => {
  const pairs = []
  while (pairs.length < 8) pairs.push(await lendingPair())
  const late = await connectPair(subject)
  await expectIntact(late, MiB)
  expect(lends(late.server)).toBe(false)
  idle(pairs[0].server, 2)
  await until(() => !lends(pairs[0].server))
  await expectIntact(late, MiB)
  await until(() => borrows(late.client))
})

test('segments in the buffer outlive their sender, and the close waits for no buffer and leaves none', async () => {
  const before = [countMappings(), countDescriptors()]
  const { listener, ...pair } = await lendingPair()
  await pair.client.sendSegments(0, pattern(3 * MiB))
  await pair.client.link.close(60_000)
  await expectIntact(pair, 3 * MiB, null)
  await listener.close()
  await expect.poll(() => countMappings() <= before[0] && countDescriptors() <= before[1]).toBe(true)
})

test('a lender closes at once although its peer never answers', async () => {
  const { client, server } = await lendingPair()
  client.link.socket.receiver = { onPacket() {}, onFault() {}, onEnd() {}, needsSocket: true }
  const closed = server.link.close(60_000).then(() => 'closed')
  expect(await Promise.race([closed, new Promise(setImmediate)])).toBe('closed')
  client.link.socket.close()
})

describe('a peer loses its link', () => {
  const key = Buffer.alloc(12)

  test.each([
    ['a buffer that was not lent', frame(bounced, 100), /used a bounce buffer that was not lent/],
    ['the return of none', frame(returned, 0), /returned a bounce buffer that was not lent/],
    ['a second buffer', frame(lend, MiB, key), /lent a second/],
    ['a buffer without a key', frame(lend, MiB), /without a key/],
    ['freeing what was not written', frame(freed, 1), /freed more/],
    ['freeing less than nothing', frame(freed, -1), /freed more/],
  ])('as a lender, for %s', async (_, bytes, message) => {
    const { client, server } = await lendingPair()
    send(server.link, bytes)
    await expect
      .poll(() => client.errors)
      .toMatchObject([{ code: 'INTERNAL', message: expect.stringMatching(message) }])
  })

  test.each([
    ['an empty segment', frame(bounced, 0), /overran/],
    ['a negative length', frame(bounced, -1), /overran/],
    ['a segment past the end', Buffer.concat([frame(bounced, 3 * MiB), frame(bounced, MiB + 1)]), /overran/],
    ['a segment after the return', Buffer.concat([frame(returned, 0), frame(bounced, 1)]), /not lent/],
    ['lending too little', frame(lend, 4095, key), /of 4095 bytes/],
    ['lending too much', frame(lend, 4 * MiB + 1, key), /of 4194305 bytes/],
  ])('as a borrower, for %s', async (_, bytes, message) => {
    const { client, server } = await lendingPair()
    send(client.link, bytes)
    await expect
      .poll(() => server.errors)
      .toMatchObject([{ code: 'INTERNAL', message: expect.stringMatching(message) }])
    expect(lends(server)).toBe(false)
  })
})

test('a sender gives back a buffer that it cannot map, and ignores a stray recall', async () => {
  const { client, server } = await connectPair(subject)
  await expectIntact({ client, server }, KiB)
  // The server's link has seen no long batch, so it passes the answer on as a frame.
  send(server.link, Buffer.concat([frame(recall, 0), frame(freed, 1), frame(lend, MiB, Buffer.alloc(12, 7))]))
  await until(() => server.frames.length === 1)
  await expectIntact({ client, server }, MiB)
  expect([borrows(client), client.errors]).toEqual([false, []])
})

test('a sender survives a lender that closes the buffer under it', async () => {
  const { client, server } = await lendingPair()
  const mappings = countMappings()
  await server.link.bulk.receiver.slab.close()
  await expect.poll(countMappings).toBeLessThanOrEqual(mappings - 2)
  expect(client.link.sendSegment(0, pattern(100 * KiB))).toBe(100 * KiB)
  await server.link.close(0)
})
