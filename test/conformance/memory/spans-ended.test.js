import { setTimeout as sleep } from 'node:timers/promises'
import { isSpan, move, RpcError } from 'rdma-rpc'
import { expect, test, vi } from 'vitest'
import { deferred, dial, failureOf, link, pattern, range, sameBytes, scaled, startServer } from '../../support/index.js'
import { bytesOf, connectEnds, failure, KiB, MiB, openPool } from './pair.fixture.js'
import { drained, fill, holds, Spans, spanPair, usedBytesReach, waitsReach } from './spans.fixture.js'

const fixture = new URL('./spans.fixture.js', import.meta.url)

test('a moved block is freed however early its call fails', async () => {
  const { client, connection, near } = await spanPair({})
  const moved = async () => ({ deep: [new Map([[1, move(await near.alloc(64))]])] })
  await failureOf(client.call(await moved(), { signal: AbortSignal.abort() }))
  await failureOf(client.call(await moved(), { timeoutMs: 'soon' }))
  await failureOf(client.call([() => {}, await moved()]))
  await connection.close()
  await failureOf(client.call(await moved()))
  await failureOf(client.tell(await moved()))
  expect(near.pool.stats().usedBytes).toBe(0)
})

test('a moved block behind a released span is freed, in an input and in a result', async () => {
  // The test keeps them, so that the garbage collector cannot free them instead.
  const payloads = []
  async function spoiled(memory) {
    const released = await memory.alloc(64)
    released.release()
    payloads.push([released, move(await memory.alloc(64))])
    return payloads.at(-1)
  }
  const { client, near, far } = await spanPair({ call: () => spoiled(far) })
  await expect(client.call(await spoiled(near))).rejects.toEqual(failure('FAILED_PRECONDITION', /released/))
  await expect(client.call()).rejects.toEqual(failure('INTERNAL', /released/))
  expect([near, far].map(({ pool }) => pool.stats().usedBytes)).toEqual([0, 0])
})

test('a handler is not blamed if the refusal of its spans overtakes the cancellation', async () => {
  const opened = deferred()
  const talk = (messages, call) => {
    opened.resolve(messages)
    return new Promise((resolve) => call.onEnd(resolve))
  }
  const { client, server, near, far } = await spanPair({ talk, call: (block) => block })
  // Both pools are passed, and the link has its bounce buffers.
  for (const block of await client.call([await near.alloc(64), new Uint8Array(MiB)])) if (isSpan(block)) block.release()
  const controller = new AbortController()
  const messages = await client.talk({ signal: controller.signal })
  const block = await far.alloc(64)
  const sending = (await opened.promise).send(block)
  for (const _ of range(20)) await undefined
  // The cancellation waits behind this message, which fills the link.
  messages.send(new Uint8Array(scaled(24, 2) * MiB))
  controller.abort()
  await sending.catch(() => {})
  await expect.poll(() => server.stats().activeCalls).toBe(0)
  expect(server.logs).toEqual([])
})

test('a cancelled call keeps its input until the handler ends, and frees the result that nobody gets', async () => {
  const [started, resume] = [deferred(), deferred()]
  let wasIntact
  const { client, near, far } = await spanPair({
    async call(input, call) {
      started.resolve(call.signal)
      await resume.promise
      wasIntact = holds(input, 1)
      return move(await far.alloc(KiB))
    },
  })
  const controller = new AbortController()
  const failing = failureOf(client.call(move(await near.alloc(pattern(KiB, 1))), { signal: controller.signal }))
  const signal = await started.promise
  controller.abort()
  await failing
  await vi.waitFor(() => expect(signal.aborted).toBe(true))
  resume.resolve()
  await drained(near, far)
  expect(wasIntact).toBe(true)
})

test('blocks that nobody reads are released: of a refused call, a left loop, an ignored input', async () => {
  const refuse = (call, next) => (call.metadata.refuse ? Promise.reject(new RpcError('ABORTED', 'No.')) : next())
  const spoil = (call, next) => next().then(() => call.metadata.spoil && Promise.reject(new Error('Spoilt.')))
  const handlers = {
    call: (input) => input,
    download: (block) => Array(9).fill(block),
    upload: async () => void (await usedBytesReach(far.pool, 3 * KiB)),
  }
  const { client, near, far } = await spanPair(handlers, { server: { use: [refuse] }, connect: { use: [spoil] } })
  const block = await near.alloc(KiB)
  await failureOf(client.call(block, { metadata: { refuse: 'yes' } }))
  await failureOf(client.call(block, { metadata: { spoil: 'yes' } }))
  for await (const item of client.download(block)) {
    await usedBytesReach(near.pool, 10 * KiB)
    item.release()
    break
  }
  await client.upload([block, block, block])
  block.release()
  await drained(near, far)
})

test('whenever a call is cancelled, no handler sees what its span became afterwards', async () => {
  const bytes = scaled(8 * MiB, 512 * KiB)
  const torn = []
  const { client, near, far } = await spanPair(
    { call: (input) => void (isSpan(input) && !holds(input, 1) && torn.push(input)) },
    { nearBytes: bytes, farBytes: bytes },
  )
  const [block, contents] = [await near.alloc(bytes), pattern(bytes, 1)]
  for (const turns of range(scaled(12, 6))) {
    bytesOf(block).set(contents)
    const controller = new AbortController()
    const settled = client.call(block, { signal: controller.signal }).catch(() => {})
    for (let turn = 0; turn < turns; turn++) await new Promise(setImmediate)
    controller.abort()
    await settled
    bytesOf(block).fill(0)
    await client.call()
    // No late byte reaches the block that gets the memory next.
    const next = await far.pool.alloc(bytes)
    await client.call()
    expect(sameBytes(bytesOf(next), bytesOf(block))).toBe(true)
    next.release()
  }
  expect(torn).toEqual([])
})

test('a call fails if its span is released, or either pool closed, while it waits', async () => {
  const { client, near, far } = await spanPair({ call: () => 'ran' })
  const other = await openPool()
  await fill(far)
  const blocks = [await near.alloc(64), await other.alloc(64), await near.alloc(64)]
  const [released, poolClosed, refused] = blocks.map((block) => failureOf(client.call(block)))
  await waitsReach(far, 3)
  blocks[0].release()
  expect(await released).toEqual(failure('FAILED_PRECONDITION', /Keep it until the call settles/))
  await other.pool.close()
  expect(await poolClosed).toEqual(failure('FAILED_PRECONDITION', /pool closed/))
  await far.pool.close()
  expect(await refused).toEqual(failure('FAILED_PRECONDITION', /receiver's pool is closed/))
  await usedBytesReach(near.pool, 64)
})

test('a call is retried with its span, but not once a moved block has left', async () => {
  let attempts = 0
  const again = (block) => {
    if (++attempts % 2 === 1) throw new RpcError('UNAVAILABLE', 'Not yet.')
    return holds(block, 1)
  }
  const { client, near, far } = await spanPair({ again }, { connect: { retries: 2 } })
  const block = await near.alloc(pattern(KiB, 1))
  expect(await client.again(block)).toBe(true)
  await expect(client.again(move(block))).rejects.toEqual(failure('UNAVAILABLE', /Not yet/))
  expect(attempts).toBe(3)
  await drained(near, far)
})

test('a moved block is a block like any other, and a grant of the old one cannot reach it', async () => {
  const third = await openPool()
  const kept = []
  const { client, connection, near, far } = await spanPair({ call: (block, call) => void kept.push(call.keep(block)) })
  const { owner, user } = await connectEnds({}, { connect: { pool: third.pool } })
  await client.call(move(await near.alloc(pattern(KiB, 1))))
  const { region, grant } = await owner.lend(kept[0], 'rw')
  await user.peer.write(region, await third.alloc(pattern(KiB, 2)))
  expect(holds(kept[0], 2)).toBe(true)
  await grant.revoke()
  const block = await near.alloc(pattern(KiB, 3))
  await connection.grant(block, 'w')
  const escaped = structuredClone(bytesOf(block), { transfer: link === 'shm' ? [block.view(Uint8Array).buffer] : [] })
  await client.call(move(block))
  escaped.fill(0)
  expect(holds(kept[1], 3)).toBe(true)
  const onward = await spanPair({ call: (given) => holds(given, 2) })
  expect([await onward.client.call(kept[0]), await onward.client.call(move(kept[0]))]).toEqual([true, true])
  kept[1].release()
  await drained(far, onward.far)
})

for (const closer of ['connection', 'server']) {
  test(`moved blocks outlive a close by the ${closer}, and go back to their pools one by one`, async () => {
    const kept = []
    const ends = await spanPair({
      async call(block, call) {
        kept.push(call.keep(block))
        return move(await ends.far.alloc(pattern(KiB, 9)))
      },
    })
    const { client, near, far } = ends
    const results = []
    for (const seed of range(2)) results.push(await client.call(move(await near.alloc(pattern(KiB, seed)))))
    await ends[closer].close()
    // Over shared memory each lies in its sender's pool, and counts in both.
    const usedBy = (own, given) => (own + (link === 'shm' ? given : 0)) * KiB
    await usedBytesReach(near.pool, usedBy(2, 2))
    kept[0].release()
    await usedBytesReach(near.pool, usedBy(2, 1))
    for (const memory of [near, far]) for (const _ of range(4)) await memory.alloc(pattern(KiB, 77))
    await near.pool.close()
    expect(holds(kept[1], 1)).toBe(true)
    expect(() => bytesOf(results[0])).toThrow(failure('FAILED_PRECONDITION', /pool is closed/))
    await usedBytesReach(far.pool, 5 * KiB)
  })
}

test("a moved block outlives its sender, and its receiver's death frees it", async () => {
  const { pool, alloc } = await openPool()
  const server = await startServer(fixture, { args: [MiB], ownProcess: true })
  const connection = await dial(server.address, { pool, reconnect: false })
  const client = connection.client(Spans)
  const given = await client.again({ byteLength: 2 * KiB, seed: 4 })
  await client.call(move(await alloc(pattern(KiB, 5))))
  await usedBytesReach(pool, (link === 'shm' ? 3 : 2) * KiB)
  await server.process.kill()
  await usedBytesReach(pool, 2 * KiB)
  expect(holds(given, 4)).toBe(true)
})

test('a stopped receiver costs a call its deadline, and reads nothing of the next block', async () => {
  const { pool, alloc } = await openPool(KiB)
  const server = await startServer(fixture, { args: [MiB], ownProcess: true })
  const client = (await dial(server.address, { reconnect: false })).client(Spans)
  const block = await alloc(pattern(KiB, 1))
  await client.call(block)
  process.kill(server.process.pid, 'SIGSTOP')
  await expect(client.call(block, { timeoutMs: 50 })).rejects.toEqual(failure('DEADLINE_EXCEEDED'))
  block.release()
  await sleep(50)
  expect(pool.tryAlloc(KiB)).toBeUndefined()
  process.kill(server.process.pid, 'SIGCONT')
  await client.call(await alloc(pattern(KiB, 2)))
  expect(await server.keptHolds(1, 2)).toBe(true)
})

test("a stopped sender whose spans keep another's out of the pool loses its connection", async () => {
  const memory = await openPool(4 * KiB)
  const stopping = await startServer(fixture, { args: [MiB], ownProcess: true })
  const other = await startServer(fixture, { args: [MiB] })
  const options = { pool: memory.pool, reconnect: false }
  const [first, second] = [await dial(stopping.address, options), await dial(other.address, options)]
  const filler = await fill(memory)
  const stuck = failureOf(first.client(Spans).again({ byteLength: 4 * KiB, seed: 1 }))
  await waitsReach(memory, 1)
  process.kill(stopping.process.pid, 'SIGSTOP')
  filler.release()
  expect(holds(await second.client(Spans).again({ byteLength: KiB, seed: 2 }), 2)).toBe(true)
  expect(await stuck).toEqual(failure('UNAVAILABLE', /kept others out of the pool/))
  expect(first.logs).toMatchObject([{ message: expect.stringContaining('stopped with spans') }])
})
