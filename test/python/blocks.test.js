// Spans and moved blocks, in both directions.
import { createPool, move } from 'rdma-rpc'
import { expect, onTestFinished, test } from 'vitest'
import { dial, failureOf, link, pattern, sameBytes, scaled } from '../support/index.js'
import { control, subject } from './contract.fixture.js'
import { expectQuietPython, nodeServer, pythonClient, pythonPair } from './python.fixture.js'

/** More than one read, where that is quick. */
const SIZE = scaled(1_300_000, 10_000)

expectQuietPython()

async function openPool() {
  const pool = await createPool({ bytes: 5 * SIZE })
  onTestFinished(() => pool.close())
  return pool
}

async function pair(options) {
  const pool = await openPool()
  const filled = async (size, seed) => {
    const block = await pool.alloc(size)
    block.view(Uint8Array).set(pattern(size, seed))
    return block
  }
  return { pool, filled, ...(await pythonPair(options, { pool })) }
}

const used = (pool) => expect.poll(() => pool.stats().usedBytes, { interval: 5 })

test('a span and a moved block reach Python, which moves them back and moves its own', async () => {
  const { pool, filled, client, control } = await pair()
  const span = await filled(SIZE, 1)
  const back = await client.bounce({ block: span })
  const twice = await client.bounce({ block: move(await client.bounce({ block: move(back) })) })
  const expected = pattern(SIZE, 1)
  expect(sameBytes(span.view(Uint8Array), expected)).toBe(true)
  expected[0] += 3
  expect(sameBytes(twice.view(Uint8Array), expected)).toBe(true)
  for (const block of [span, twice]) block.release()

  const lasts = []
  for await (const block of client.blocks({ count: 3, size: SIZE })) {
    lasts.push(block.view(Uint8Array).at(-1))
    block.release()
  }
  expect(lasts).toEqual([0, 1, 2])
  await Promise.all([used(pool).toBe(0), expect.poll(() => control.memory()).toMatchObject({ usedBytes: 0 })])
})

test('a Python client moves its blocks, and gets them back', async () => {
  const pool = await openPool()
  const [server, { check }] = await Promise.all([nodeServer(undefined, pool), pythonClient()])
  await check('blocks', server.address, { size: SIZE })
  await check('block_outlives_connection', server.address)
  await used(pool).toBe(0)
  expect(server.logs).toEqual([])
})

test('a moved block lasts as long as its last view, even beyond its connection', async () => {
  const { pool, filled, python, client, connection } = await pair()
  await client.keep(move(await filled(64, 9)))
  await connection.close()
  const second = await dial(python.address)
  // Over shm it was not copied, so it still lies in its giver's pool.
  expect(pool.stats().usedBytes).toBe(link === 'shm' ? 64 : 0)
  expect((await second.client(control).memory()).kept).toEqual([9])
  await second.client(subject).keep(null)
  await used(pool).toBe(0)
})

test('a span waits for room, within its deadline, and one that can never fit fails at once', async () => {
  const { pool, filled, client } = await pair({ limits: { max_block_bytes: 128 } })
  const [span, large] = [await filled(128, 1), await filled(129, 1)]
  await client.keep(span)
  expect((await failureOf(client.keep(span, { timeoutMs: 50 }))).code).toBe('DEADLINE_EXCEEDED')
  expect((await failureOf(client.keep(large))).message).toContain('max_block_bytes')
  await Promise.all([client.keep(span), client.keep(null)])
  for (const block of [span, large]) block.release()
  await used(pool).toBe(0)
})

test('a killed Python gives back what it kept, and what it gave stays readable', async () => {
  const { pool, filled, python, client } = await pair()
  await client.keep(move(await filled(64, 1)))
  const span = await filled(64, 2)
  const given = await client.bounce({ block: span })
  python.kill()
  await failureOf(client.sleep({ tag: 'a', ms: 3_600_000 }))
  expect(given.view(Uint8Array)[0]).toBe(3)
  for (const block of [span, given]) block.release()
  await used(pool).toBe(0)
})
