import { AsyncLocalStorage } from 'node:async_hooks'
import { randomBytes } from 'node:crypto'
import { setTimeout as sleep, setImmediate as turn } from 'node:timers/promises'
import fc from 'fast-check'
import { describe, expect, test } from 'vitest'
import { commit, countDescriptors, countMappings, dial, listen, pair, record, send } from './links.fixture.js'

const fill = (link) => {
  let sent = 0
  while (send(link, Buffer.alloc(1000, 7))) sent += 1000
  return sent
}

describe.each(['adaptive', 'busy', 'event'])('polling in %s mode', (poll) => {
  test('frames of any size arrive whole and in order, lap after lap', async () => {
    const [a, b] = await pair({ poll })
    const source = randomBytes(2 * a.maxFrameBytes)
    const size = fc.oneof(fc.integer({ min: 1, max: 130 }), fc.integer({ min: 1, max: a.maxFrameBytes }))
    const steps = fc.sample(fc.tuple(size, fc.constantFrom('hold', 'flush', 'pause')), { seed: 1, numRuns: 1500 })
    const [sender, receiver] = [record(a), record(b)]
    const frames = steps.map(([bytes], index) => source.subarray(index, index + bytes))
    for (const [index, frame] of frames.entries()) {
      while (!commit(a, frame)) {
        const { writables } = sender
        await sender.until(() => sender.writables > writables)
      }
      if (steps[index][1] !== 'hold') a.flush()
      if (steps[index][1] === 'pause' && index % 100 < 50) await turn()
    }
    a.flush()
    const expected = Buffer.concat(frames)
    await receiver.until(() => receiver.length === expected.length)
    expect(receiver.bytes().equals(expected)).toBe(true)
    expect(a.stats()).toMatchObject({ bytesSent: expected.length, pinnedBytes: 0 })
    expect(b.stats().bytesReceived).toBe(expected.length)
  })

  test('a link that has gone to sleep is woken by a batch', async () => {
    const [a, b] = await pair({ poll })
    const seen = record(b)
    for (let round = 1; round <= 5; round++) {
      await sleep(10)
      send(a, 'x')
      await seen.until(() => seen.length === round)
    }
    expect(String(seen.bytes())).toBe('xxxxx')
  })

  test('timers and immediates run while two links keep each other busy', async () => {
    const links = await pair({ poll })
    const [seen] = links.map((link) => record(link, { onBatch: () => send(link, 'x') }))
    send(links[0], 'x')
    await seen.until(() => seen.length > 100)
    for (const wait of [turn, () => sleep(1)]) {
      const before = seen.length
      while (seen.length === before) await wait()
      expect(seen.errors).toEqual([])
    }
  })
})

test('a full ring refuses frames until the peer has read', async () => {
  const [a, b] = await pair()
  const sender = record(a)
  const sent = fill(a)
  await sleep(10)
  expect([sender.writables, a.stats().creditStalls]).toEqual([0, 1])
  const receiver = record(b)
  await sender.until(() => sender.writables === 1)
  expect(send(a, Buffer.alloc(1000))).toBe(true)
  await receiver.until(() => receiver.length === sent + 1000)
})

test('a long batch leaves without a flush', async () => {
  const [a, b] = await pair()
  const seen = record(b)
  for (let frame = 0; frame < 100; frame++) commit(a, 'x')
  await seen.until(() => seen.length > 0)
  expect(a.stats().sends).toBeLessThan(20)
})

test('a ring whose reader keeps up touches few of its pages', async () => {
  const [a, b] = await pair()
  const seen = record(b)
  for (let round = 1; round <= 2000; round++) {
    send(a, Buffer.alloc(200, 1))
    await seen.until(() => seen.length === round * 200)
  }
  expect(a.sendMemory.bytes.lastIndexOf(1)).toBeLessThan(20 * 1024)
})

test.each(['before', 'after'])('a close %s the peer starts delivers all that was committed', async (when) => {
  const [a, b] = await pair()
  let seen = when === 'after' ? record(b) : undefined
  let sent = 0
  for (let frame = 0; commit(a, Buffer.alloc(frame % 3 ? a.maxFrameBytes : 10)); frame++) {
    sent += frame % 3 ? a.maxFrameBytes : 10
  }
  expect(commit(a, 'end')).toBe(true)
  await a.close(0)
  await sleep(5)
  seen ??= record(b)
  expect(await seen.closed()).toMatchObject({ code: 'UNAVAILABLE' })
  expect(seen.length).toBe(sent + 3)
  expect([a.reserve(1), b.reserve(1)]).toEqual([-1, -1])
})

test("what a receiver enters into its async context is gone by the link's next batch", async () => {
  const storage = new AsyncLocalStorage()
  const stores = []
  const [a, b] = await pair()
  const seen = record(b, {
    onBatch() {
      stores.push(storage.getStore())
      storage.enterWith('leaked')
    },
  })
  for (const count of [1, 2, 3]) {
    send(a, 'x')
    await seen.until(() => stores.length === count)
  }
  storage.disable()
  expect(stores).toEqual([undefined, undefined, undefined])
})

test('a burst leaves unasked in batches that start short and grow', async () => {
  const [link] = await pair()
  for (let burst = 0; burst < 2; burst++) {
    const sentAt = []
    for (let frames = 1; frames <= 45; frames++) {
      const { sends } = link.stats()
      commit(link, Buffer.alloc(16))
      if (link.stats().sends > sends) sentAt.push(frames)
    }
    link.flush()
    expect(sentAt).toEqual([4, 12, 28, 44])
  }
})

test('what a closed peer left in the ring is delivered in small batches, as from an open one', async () => {
  const [a, b] = await pair()
  for (let frame = 0; frame < 2000; frame++) commit(a, Buffer.alloc(16))
  await a.close(0)
  await sleep(5)
  const seen = record(b)
  await seen.closed()
  expect(seen.length).toBe(2000 * 16)
  expect(Math.max(...seen.batches.map((batch) => batch.length))).toBeLessThanOrEqual(2048)
})

test('nothing is reported after a close from inside onBatch', async () => {
  const [a, b] = await pair()
  const [sender, receiver] = [record(a), record(b, { onBatch: () => b.close(0) })]
  fill(a)
  await sender.closed()
  expect([receiver.batches.length, receiver.errors]).toEqual([1, []])
})

test('nothing is reported after a close from inside onWritable', async () => {
  const [a, b] = await pair()
  const sender = record(a, {
    onWritable() {
      send(b, 'late')
      a.close(0)
    },
  })
  fill(a)
  await record(b).closed()
  expect([sender.writables, sender.batches, sender.errors]).toEqual([1, [], []])
})

test('a close from inside onClose, or between reserve and commit, is harmless', async () => {
  const [a, b] = await pair()
  const seen = record(b, { onClose: () => b.close(0) })
  const at = a.reserve(4)
  await a.close(0)
  await seen.closed()
  a.sendMemory.bytes.write('lost', at)
  a.commit(at + 4)
  a.flush()
  await Promise.all([a.close(0), b.close(0), turn()])
  expect([seen.length, seen.errors.length, a.reserve(0)]).toEqual([0, 1, -1])
})

test('a thousand links work at once, on one descriptor an end, and leave nothing behind', async () => {
  const { name, links } = await listen()
  await turn()
  const before = [countDescriptors(), countMappings()]
  const dialled = await Promise.all(Array.from({ length: 1000 }, () => dial(name)))
  expect(countDescriptors() - before[0]).toBe(2000)
  const echoes = links.map((link) => record(link, { onBatch: () => send(link, 'pong') }))
  await Promise.all(
    dialled.map(async (link) => {
      const seen = record(link)
      send(link, 'ping')
      await seen.until(() => seen.length === 4)
      await link.close(0)
    }),
  )
  await Promise.all(echoes.map((seen) => seen.closed()))
  await expect.poll(() => [countDescriptors(), countMappings()]).toEqual(before)
})
