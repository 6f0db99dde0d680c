// Transfers that are cut short. Whatever ends one, its memory is not reused while it can still be touched.
import { setImmediate as nextTurn } from 'node:timers/promises'
import { expect, test } from 'vitest'
import { sameBytes, scaled } from '../../support/index.js'
import { bytesOf, connectEnds, failure, grantable, inEachGrantMode, MiB, openPool } from './pair.fixture.js'

const bytes = grantable(scaled(32 * MiB, 12 * MiB))
const zeros = new Uint8Array(bytes)

/** Two pools of one block each. The remote block is full of ones. */
async function setUp(options) {
  const [far, near] = [await openPool(bytes), await openPool(bytes)]
  const ends = await connectEnds(options)
  const [remote, local] = [await far.alloc(bytes), await near.alloc(bytes)]
  bytesOf(remote).fill(1)
  return { ...ends, far, near, remote, local, ...(await ends.owner.lend(remote, 'rw')) }
}

async function checkNoLateByte({ near, user }) {
  const next = await near.pool.alloc(bytes)
  await user.checkAlive()
  expect(sameBytes(bytesOf(next), zeros)).toBe(true)
}

inEachGrantMode((options) => {
  test('a cancelled read stops early, and sends no late byte to the next block', async () => {
    const pair = await setUp(options)
    const controller = new AbortController()
    const reading = pair.user.peer.read(pair.region, pair.local, { signal: controller.signal })
    controller.abort()
    await expect(reading).rejects.toEqual(failure('CANCELLED'))
    await pair.user.checkAlive()
    expect(bytesOf(pair.local).at(-1)).toBe(0)
    pair.local.release()
    await checkNoLateByte(pair)
  })

  test('a write that is cancelled with its parent sends nothing of the next block', async () => {
    const { near, remote, local, region, grant, user } = await setUp(options)
    const controller = new AbortController()
    const writing = user.peer.write(region, local, { parent: { signal: controller.signal, remainingMs: Infinity } })
    controller.abort()
    await expect(writing).rejects.toEqual(failure('CANCELLED'))
    local.release()
    bytesOf(await near.pool.alloc(bytes, { zero: false })).fill(2)
    await grant.revoke()
    expect([remote.view(Buffer).includes(2), bytesOf(remote).at(-1)]).toEqual([false, 1])
  })

  test('a transfer that is cancelled while it waits behind another frees its block at once', async () => {
    const { region, local, user } = await setUp(options)
    const { pool, alloc } = await openPool(64)
    const small = await alloc(64)
    const controller = new AbortController()
    const first = user.peer.read(region, local)
    const second = user.peer.read(region.subspan(0, 64), small, { signal: controller.signal })
    controller.abort()
    small.release()
    expect(pool.stats().usedBytes).toBe(0)
    await Promise.all([first, expect(second).rejects.toEqual(failure('CANCELLED'))])
  })

  test('releasing the target under a read fails it, and no late byte reaches the next block', async () => {
    const pair = await setUp(options)
    const reading = pair.user.peer.read(pair.region, pair.local)
    pair.local.release()
    await expect(reading).rejects.toEqual(failure('FAILED_PRECONDITION', /released/))
    await checkNoLateByte(pair)
  })

  test.each([
    ['read', 'near'],
    ['write', 'near'],
    ['read', 'far'],
    ['write', 'far'],
  ])('a %s survives or fails clearly when the %s pool closes under it', async (way, side) => {
    const pair = await setUp(options)
    const transfers = Promise.allSettled([1, 2, 3].map(() => pair.user.peer[way](pair.region, pair.local)))
    await nextTurn()
    await pair[side].pool.close()
    const errors = (await transfers).map(({ reason }) => reason).filter(Boolean)
    expect(errors).toEqual(errors.map(() => failure('FAILED_PRECONDITION', /closed|revoked/)))
    await expect(pair.user.peer[way](pair.region, pair.local)).rejects.toEqual(failure('FAILED_PRECONDITION'))
    await pair.user.checkAlive()
  })

  test.each(['owner', 'user'])('transfers settle and free their blocks when the %s disconnects', async (closer) => {
    const pair = await setUp(options)
    const { far, near, remote, local, region, user } = pair
    const transfers = Promise.allSettled([user.peer.read(region, local), user.peer.write(region, local)])
    await pair[closer].peer.close({ graceMs: 0 })
    const errors = (await transfers).map(({ reason }) => reason).filter(Boolean)
    expect(errors).toEqual(errors.map(() => failure('UNAVAILABLE')))
    for (const block of [remote, local]) block.release()
    await expect.poll(() => [far, near].map(({ pool }) => pool.stats().usedBytes)).toEqual([0, 0])
  })
})
