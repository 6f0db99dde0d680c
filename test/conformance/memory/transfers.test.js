import { setImmediate as nextTurn } from 'node:timers/promises'
import fc from 'fast-check'
import { expect, test } from 'vitest'
import { pattern, range, sameBytes, scaled } from '../../support/index.js'
import {
  bytesOf,
  connectEnds,
  failure,
  grantable,
  inEachGrantMode,
  inEachPairing,
  KiB,
  lendBlock,
  MiB,
  openPool,
  testInNode,
} from './pair.fixture.js'

const fuzzing = { seed: 7, numRuns: scaled(150) * Number(process.env.RDMA_RPC_FUZZ_SCALE ?? 1) }

inEachGrantMode((options) => {
  test('reads and writes of any size and alignment move exactly their bytes', async () => {
    const sizes = [1, 7, 4 * KiB + 1, 256 * KiB, MiB + 1, scaled(13 * MiB, 2 * MiB) + 3]
    const most = sizes.at(-1) + 8
    const { alloc, remote, region, user } = await lendBlock(options, most, 'rw', 3 * most + KiB)
    const [source, target] = [await alloc(pattern(most, 1)), await alloc(most)]
    for (const size of sizes) {
      const expected = (at) => Buffer.alloc(size + 8).fill(bytesOf(source.subspan(1, size)), at, at + size)
      await user.peer.write(region.subspan(3, size), source.subspan(1, size))
      await user.peer.read(region.subspan(3, size), target.subspan(5, size))
      expect(sameBytes(bytesOf(remote.subspan(0, size + 8)), expected(3))).toBe(true)
      expect(sameBytes(bytesOf(target.subspan(0, size + 8)), expected(5))).toBe(true)
    }
  })

  test('reads finish although the messages after them do so first', async () => {
    const { alloc, remote, region, user } = await lendBlock(options, 256 * KiB, 'r', MiB)
    const target = await alloc(256 * KiB)
    for (const round of range(10)) {
      bytesOf(remote).set(pattern(256 * KiB, round))
      const reading = user.peer.read(region, target)
      await nextTurn()
      await Promise.all([reading, user.pass(pattern(2 * KiB))])
      expect(sameBytes(bytesOf(target), bytesOf(remote))).toBe(true)
    }
  })

  test('gather and scatter take their spans in order, from several pools', async () => {
    const other = await openPool(2 * MiB)
    const total = MiB + 111
    const { alloc, remote, region, user } = await lendBlock(options, total, 'rw', 3 * MiB)
    const [small, large] = [await alloc(pattern(100, 1)), await other.alloc(pattern(MiB + 1, 2))]
    const parts = [small.subspan(90), large, small.subspan(0, 0), small]
    await user.peer.write(region, parts)
    expect(sameBytes(bytesOf(remote), Buffer.concat(parts.map(bytesOf)))).toBe(true)
    const targets = [await other.alloc(3), await alloc(MiB), await other.alloc(108)]
    await user.peer.read(region, targets)
    expect(sameBytes(bytesOf(remote), Buffer.concat(targets.map(bytesOf)))).toBe(true)
  })

  test('a list of regions is taken in order, across grants and pools, whatever the spans are', async () => {
    const other = await openPool()
    const rows = scaled(3000, 40)
    const { alloc, remote, region, owner, user } = await lendBlock(options, pattern(rows * 500, 1), 'rw', 8 * MiB)
    const far = await other.alloc(pattern(300 * KiB, 2))
    const { region: farRegion } = await owner.lend(far, 'rw')
    const pick = (table, last) => [
      ...range(rows).map((row) => table.subspan(((row * 7) % rows) * 500, row % 501)),
      last,
    ]
    const [regions, spans] = [pick(region, farRegion), pick(remote, far)]
    const expected = Buffer.concat(spans.map(bytesOf))
    const targets = [await alloc(777), await other.alloc(5), await alloc(expected.length - 782)]
    await user.peer.read(regions, targets)
    expect(sameBytes(Buffer.concat(targets.map(bytesOf)), expected)).toBe(true)
    const source = await alloc(pattern(expected.length, 3))
    await user.peer.write(regions, source)
    expect(sameBytes(Buffer.concat(spans.map(bytesOf)), bytesOf(source))).toBe(true)
  })

  test('one bad member fails a list of regions before any byte moves', async () => {
    const { alloc, remote, region, owner, user } = await lendBlock(options, 8)
    const readOnly = await owner.lend(await alloc(8), 'r')
    const source = await alloc(pattern(16, 1))
    await expect(user.peer.write([region, readOnly.region], source)).rejects.toEqual(failure('PERMISSION_DENIED'))
    await expect(user.peer.write([region, source], source)).rejects.toEqual(failure('INVALID_ARGUMENT', /no region/))
    await expect(user.peer.write([region, region, region], source)).rejects.toEqual(
      failure('INVALID_ARGUMENT', /the regions have 24/),
    )
    expect([...bytesOf(remote)]).toEqual(Array(8).fill(0))
    await user.peer.read([], [])
  })

  test('any sequence of scattered transfers matches a model', { timeout: 0 }, async () => {
    const size = scaled(3 * MiB, 96 * KiB)
    const { alloc, remote, region, user } = await lendBlock(options, pattern(size, 1), 'rw', 2 * size)
    const local = await alloc(pattern(size, 2))
    const model = { remote: pattern(size, 1), local: pattern(size, 2) }
    // One piece in each quarter of the local block, so that none overlap.
    const piece = fc.tuple(fc.nat(99), fc.oneof(fc.integer({ min: 1, max: 70 }), fc.nat(size / 4 - 100)))
    const pieces = fc.array(piece, { minLength: 1, maxLength: 4 })
    const property = fc.asyncProperty(fc.constantFrom('read', 'write'), fc.nat(400), pieces, async (way, at, list) => {
      const ranges = list.map(([offset, length], index) => [(3 - index) * (size / 4) + offset, length])
      let end = at
      for (const [offset, length] of ranges) {
        if (way === 'read') model.local.set(model.remote.subarray(end, end + length), offset)
        else model.remote.set(model.local.subarray(offset, offset + length), end)
        end += length
      }
      const spans = ranges.map((bounds) => local.subspan(...bounds))
      await user.peer[way](region.subspan(at, end - at), spans)
      return sameBytes(bytesOf(local), model.local) && sameBytes(bytesOf(remote), model.remote)
    })
    await expect(fc.assert(property, { ...fuzzing, endOnFailure: true })).resolves.toBeUndefined()
  })

  testInNode('a call after a write finds the bytes there', async () => {
    const { alloc, remote, region, owner, user } = await lendBlock(options, 300 * KiB)
    const local = await alloc(300 * KiB)
    const seen = []
    owner.inbox.push = () => seen.push(bytesOf(remote).at(-1))
    const rounds = range(scaled(100))
    for (const round of rounds) {
      bytesOf(local).fill(round)
      await user.peer.write(region, local)
      await user.pass()
    }
    expect(seen).toEqual(rounds)
  })

  test('far more transfers than any queue holds run at once, both ways, beside calls', async () => {
    const count = scaled(3000, 400)
    const { alloc, remote, region, owner, user } = await lendBlock(options, 16 * count)
    const [source, target] = [await alloc(pattern(16 * count)), await alloc(16 * count)]
    const back = await user.lend(source, 'r')
    const slot = (span, index) => span.subspan(16 * index, 16)
    await Promise.all([
      ...range(count).map((index) => user.peer.write(slot(region, index), slot(source, index))),
      ...range(count).map((index) => owner.peer.read(slot(back.region, index), slot(target, index))),
      user.checkAlive(),
      owner.checkAlive(),
    ])
    expect([remote, target].map((block) => sameBytes(bytesOf(block), bytesOf(source)))).toEqual([true, true])
  })

  testInNode('a call and a short transfer overtake a long one', async () => {
    const bytes = grantable(scaled(64 * MiB, 16 * MiB))
    const { alloc, region, user } = await lendBlock(options, bytes, 'w', 2 * bytes)
    const local = await alloc(bytes)
    // The first use may have to register memory, which a call would overtake anyway.
    await user.peer.write(region.subspan(0, 1), local.subspan(0, 1))
    const writing = user.peer.write(region, local).then(() => 'write')
    const short = user.peer.write(region.subspan(0, 1), local.subspan(0, 1))
    expect(await Promise.race([writing, Promise.all([user.pass('call'), short])])).toEqual(['call', undefined])
    await writing
  })

  test('an empty transfer succeeds and touches nothing', async () => {
    const { remote, region, user } = await lendBlock(options, pattern(64))
    for (const way of ['read', 'write']) {
      await user.peer[way](region.subspan(64), remote.subspan(0, 0))
      await user.peer[way](region.subspan(0, 0), [])
    }
    expect(bytesOf(remote)).toEqual(pattern(64))
    await user.checkAlive()
  })

  test('one pool serves several connections', async () => {
    const { alloc } = await openPool()
    const [first, second] = [await connectEnds(options), await connectEnds(options)]
    const [shared, source, target] = await Promise.all([64, pattern(64), 64].map(alloc))
    await first.user.peer.write((await first.owner.lend(shared, 'w')).region, source)
    await second.user.peer.read((await second.owner.lend(shared, 'r')).region, target)
    expect(bytesOf(target)).toEqual(pattern(64))
  })
})

inEachPairing((options) => {
  test('a transfer with a bad argument moves nothing, and holds nothing', async () => {
    const { pool, alloc, remote, region, grant, owner, user } = await lendBlock(options, pattern(64))
    const [local, released] = [await alloc(64), await alloc(32)]
    const half = local.subspan(32)
    released.release()
    for (const way of ['read', 'write']) {
      for (const [spans, expected, transferOptions] of [
        [half, failure('INVALID_ARGUMENT', /32.*64/)],
        [[local, half], failure('OUT_OF_RANGE', /96.*64/)],
        [[half, released], failure('FAILED_PRECONDITION', /released/)],
        [[half, new Uint8Array(32)], failure('INVALID_ARGUMENT', /pool\.alloc/)],
        [undefined, failure('INVALID_ARGUMENT', /pool\.alloc/)],
        [local, failure('INVALID_ARGUMENT', /timeout/), { timeoutMs: 'soon' }],
        ...(options.python === 'user' ? [] : [[local, failure('CANCELLED'), { signal: AbortSignal.abort() }]]),
        [local, failure('DEADLINE_EXCEEDED'), { timeoutMs: 0 }],
      ]) {
        await expect(user.peer[way](region, spans, transferOptions)).rejects.toEqual(expected)
      }
      await expect(user.peer[way](local, region)).rejects.toEqual(failure('INVALID_ARGUMENT', /region/))
      await expect(owner.peer[way](grant, local)).rejects.toEqual(failure('INVALID_ARGUMENT', /own memory/))
    }
    expect([bytesOf(remote), bytesOf(local)]).toEqual([pattern(64), new Uint8Array(64)])
    local.release()
    expect(pool.stats().usedBytes).toBe(64)
  })
})

testInNode('the list of spans is captured by the call', async () => {
  const { alloc, remote, region, user } = await lendBlock({}, 2 * MiB, 'w', 4 * MiB)
  const spans = [await alloc(pattern(MiB, 1)), await alloc(pattern(MiB, 2))]
  const writing = user.peer.write(region, spans)
  spans.reverse().pop()
  await writing
  expect(sameBytes(bytesOf(remote), Buffer.concat([pattern(MiB, 1), pattern(MiB, 2)]))).toBe(true)
})
