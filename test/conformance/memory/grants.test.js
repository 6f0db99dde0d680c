import { setImmediate as nextTurn } from 'node:timers/promises'
import { expect, test } from 'vitest'
import { failureOf, pattern, range, sameBytes, scaled } from '../../support/index.js'
import {
  bytesOf,
  connectEnds,
  failure,
  inEachGrantMode,
  KiB,
  lendBlock,
  MiB,
  openPool,
  testInNode,
} from './pair.fixture.js'

const revoked = failure('FAILED_PRECONDITION', /revoked/)

inEachGrantMode((options) => {
  test('either end can grant a part of a block, and the peer touches just that part', async () => {
    const { alloc } = await openPool()
    const { owner, user } = await connectEnds(options)
    for (const end of [owner, user]) {
      const [block, local] = [await alloc(100), await alloc(pattern(33))]
      const { grant, region } = await end.lend(block.subspan(7, 33), 'w')
      expect(grant).toMatchObject({ access: 'w', byteLength: 33, addr: region.addr, rkey: region.rkey })
      await end.other.peer.write(region, local)
      await grant.revoke()
      expect([...bytesOf(block)]).toEqual([...new Uint8Array(7), ...pattern(33), ...new Uint8Array(60)])
    }
  })

  test('a revoked region fails where it is used, and costs nobody the connection', async () => {
    const { alloc, remote, grant, region, owner, user } = await lendBlock(options, 64)
    const kept = await owner.lend(remote, 'r')
    const [local, part] = [await alloc(pattern(64)), region.subspan(0, 64)]
    await Promise.all([grant.revoke(), grant.revoke(), grant[Symbol.asyncDispose]()])
    await grant.revoke()
    for (const stale of [region, part]) {
      await expect(user.peer.write(stale, local)).rejects.toEqual(revoked)
      await expect(user.peer.read(stale, local)).rejects.toEqual(revoked)
      await expect(user.peer.fetchAdd(stale, 0, 1n)).rejects.toEqual(revoked)
    }
    await expect(owner.pass(grant)).rejects.toEqual(revoked)
    await user.peer.read(kept.region, local)
    expect(bytesOf(local)).toEqual(new Uint8Array(64))
  })

  test('a grant that is revoked while its message is still on the way arrives revoked', async () => {
    const { alloc, remote, owner, user } = await lendBlock(options, 64)
    const local = await alloc(pattern(64))
    for (const padding of [undefined, pattern(scaled(4 * MiB))]) {
      const grant = await owner.peer.grant(remote, 'w')
      const [[region]] = await Promise.all([owner.pass([grant, padding]), grant.revoke()])
      await expect(user.peer.write(region, local)).rejects.toEqual(revoked)
    }
    expect(bytesOf(remote)).toEqual(new Uint8Array(64))
    await user.checkAlive()
  })

  test('no byte lands once revoke has resolved under a stream of writes', async () => {
    const bytes = scaled(8 * MiB, 2 * MiB)
    const { alloc, remote, grant, region, user } = await lendBlock(options, bytes, 'w', 2 * bytes)
    const local = await alloc(Buffer.alloc(bytes, 1))
    const writes = Promise.allSettled(range(8).map(() => user.peer.write(region, local)))
    await nextTurn()
    await grant.revoke()
    bytesOf(remote).fill(0)
    const failures = (await writes).filter(({ reason }) => reason).map(({ reason }) => reason)
    expect(failures).toEqual(failures.map(() => revoked))
    await user.checkAlive()
    expect(sameBytes(bytesOf(remote), new Uint8Array(bytes))).toBe(true)
  })

  testInNode('a revocation waits for a few chunks only, however many transfers the peer has started', async () => {
    const { alloc, grant, region, user } = await lendBlock(options, 256 * KiB, 'w')
    const local = await alloc(256 * KiB)
    const writes = Promise.allSettled(range(2000).map(() => user.peer.write(region, local)))
    await grant.revoke()
    const failures = (await writes).map(({ reason }) => reason).filter(Boolean)
    expect(failures.length).toBeGreaterThan(1000)
    expect(failures.at(-1)).toEqual(revoked)
    await user.checkAlive()
  })

  testInNode('releasing a block revokes its grants on every connection, and only then frees it', async () => {
    const { pool, alloc } = await openPool(128)
    const pairs = [await connectEnds(options), await connectEnds(options)]
    const [block, local] = [await alloc(64), await alloc(pattern(64))]
    const lent = await Promise.all(pairs.map(({ owner }) => owner.lend(block, 'w')))
    block.release()
    block.release()
    expect(pool.tryAlloc(64)).toBeUndefined()
    const next = await pool.alloc(64)
    for (const { grant, region } of lent) {
      await expect(region.peer.write(region, local)).rejects.toEqual(revoked)
      await grant.revoke()
    }
    expect(bytesOf(next)).toEqual(new Uint8Array(64))
  })

  testInNode('a block that is released while it is being granted is freed', async () => {
    const { pool, alloc } = await openPool()
    const { owner } = await connectEnds(options)
    for (const _grant of ["the pool's first", 'a later one']) {
      const block = await alloc(64)
      const granting = owner.peer.grant(block, 'rw')
      block.release()
      await expect(granting).rejects.toEqual(failure('FAILED_PRECONDITION', /released/))
    }
    await expect.poll(() => pool.stats().usedBytes).toBe(0)
    await owner.checkAlive()
  })

  test.each(['owner', 'user'])('grants end when the %s closes the connection', async (closer) => {
    const { pool, alloc, remote, grant, region, ...ends } = await lendBlock(options, 64)
    const local = await alloc(64)
    await ends[closer].peer.close({ graceMs: 0 })
    await grant.revoke()
    await expect.poll(() => failureOf(region.peer.read(region, local))).toEqual(failure('UNAVAILABLE'))
    await expect(region.peer.write(region, local)).rejects.toEqual(failure('UNAVAILABLE'))
    await expect(ends.connection.write(region, local)).rejects.toEqual(failure('UNAVAILABLE'))
    await expect(ends.owner.peer.grant(remote, 'r')).rejects.toEqual(failure('UNAVAILABLE'))
    for (const block of [remote, local]) block.release()
    await expect.poll(() => pool.stats().usedBytes).toBe(0)
  })

  // More than 256, after which a memory window's key repeats.
  test('hundreds of grants in a row never revive a stale region', async () => {
    const { pool, alloc, remote, grant, region, owner, user } = await lendBlock(options, 64)
    const local = await alloc(pattern(64))
    await grant.revoke()
    for (let round = 0; round < 270; round++) {
      const next = await owner.peer.grant(remote, 'w')
      if (next.rkey === region.rkey) await expect(user.peer.write(region, local)).rejects.toEqual(revoked)
      await next.revoke()
    }
    expect(bytesOf(remote)).toEqual(new Uint8Array(64))
    remote.release()
    expect(pool.stats().usedBytes).toBe(64)
  })

  test('many grants are open at once, and revoked together', async () => {
    const count = scaled(2000, 200)
    const { pool, alloc, remote, grant, owner, user } = await lendBlock(options, 8 * count)
    const local = await alloc(pattern(8 * count))
    const grants = await Promise.all(range(count).map((index) => owner.peer.grant(remote.subspan(8 * index, 8), 'w')))
    const regions = await owner.pass(grants)
    await Promise.all(regions.map((region, index) => user.peer.write(region, local.subspan(8 * index, 8))))
    await Promise.all([grant, ...grants].map((each) => each.revoke()))
    expect(sameBytes(bytesOf(remote), bytesOf(local))).toBe(true)
    for (const block of [remote, local]) block.release()
    expect(pool.stats().usedBytes).toBe(0)
  })

  test('wrong rights fail before anything is sent', async () => {
    const { alloc, remote, region: readable, owner, user } = await lendBlock(options, pattern(64), 'r')
    const { region: writable } = await owner.lend(remote, 'w')
    const local = await alloc(64)
    const denied = failure('PERMISSION_DENIED', /'(r|w|rw)'/)
    await expect(user.peer.write(readable, local)).rejects.toEqual(denied)
    await expect(user.peer.read(writable, local)).rejects.toEqual(denied)
    for (const region of [readable, writable]) {
      await expect(user.peer.fetchAdd(region, 0, 1n)).rejects.toEqual(denied)
      await expect(user.peer.compareSwap(region, 0, 0n, 1n)).rejects.toEqual(denied)
    }
    expect([bytesOf(remote), bytesOf(local)]).toEqual([pattern(64), new Uint8Array(64)])
    await user.checkAlive()
  })

  test('grant refuses an empty, released or foreign span and an unknown access, and holds nothing', async () => {
    const { pool, alloc } = await openPool()
    const { owner } = await connectEnds(options)
    const block = await alloc(64)
    const { peer } = owner
    await expect(peer.grant(block.subspan(64), 'r')).rejects.toEqual(failure('INVALID_ARGUMENT', /empty/))
    await expect(peer.grant(bytesOf(block), 'r')).rejects.toEqual(failure('INVALID_ARGUMENT', /pool\.alloc/))
    for (const access of ['wr', '', undefined, 'constructor']) {
      await expect(peer.grant(block, access)).rejects.toEqual(failure('INVALID_ARGUMENT', /'r', 'w' or 'rw'/))
    }
    block.release()
    await expect(peer.grant(block, 'r')).rejects.toEqual(failure('FAILED_PRECONDITION', /released/))
    expect(pool.stats().usedBytes).toBe(0)
    await owner.checkAlive()
  })
})

testInNode('a grant keeps its memory, though nothing else refers to the block', async () => {
  const { alloc } = await openPool()
  const { owner, user } = await connectEnds()
  const { region } = await owner.lend(await alloc(pattern(64)), 'r')
  globalThis.gc()
  await nextTurn()
  const local = await alloc(64)
  await user.peer.read(region, local)
  expect(bytesOf(local)).toEqual(pattern(64))
})
