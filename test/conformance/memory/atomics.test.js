import { expect, test } from 'vitest'
import { range, scaled } from '../../support/index.js'
import { connectEnds, failure, hasAtomics, inEachGrantMode, lendBlock } from './pair.fixture.js'

const top = 2n ** 64n - 1n
const wordsOf = (span) => [...span.view(BigUint64Array)]

function testAtomics(options) {
  test('fetchAdd returns the old value, wraps at 64 bits, and subtracts a negative number', async () => {
    const { remote, region, user } = await lendBlock(options, 24)
    const olds = []
    for (const add of [5n, top, -5n, 3n]) olds.push(await user.peer.fetchAdd(region, 8, add))
    expect(olds).toEqual([0n, 5n, 4n, top])
    expect(wordsOf(remote)).toEqual([0n, 2n, 0n])
  })

  test('compareSwap swaps only what it expects, counting from the start of a subspan', async () => {
    const { remote, region, user } = await lendBlock(options, 24)
    const part = region.subspan(4)
    expect(await user.peer.compareSwap(part, 12, 0n, top)).toBe(0n)
    expect(await user.peer.compareSwap(part, 12, 0n, 7n)).toBe(top)
    expect(wordsOf(remote)).toEqual([0n, 0n, top])
  })

  test('several connections lose no update, and one of them wins a swap', async () => {
    const { remote, region } = await lendBlock(options, 16)
    const regions = [region, (await (await connectEnds(options)).owner.lend(remote, 'rw')).region]
    const count = scaled(1000, 200)
    const each = range(count).map((index) => regions[index % 2])
    const tickets = await Promise.all(each.map((at) => at.peer.fetchAdd(at, 0, 1n)))
    expect(tickets.map(Number).sort((one, other) => one - other)).toEqual(range(count))
    const olds = await Promise.all(each.map((at, index) => at.peer.compareSwap(at, 8, 0n, BigInt(index + 1))))
    expect(olds.filter((old) => old === 0n)).toHaveLength(1)
    expect(wordsOf(remote)).toEqual([BigInt(count), BigInt(olds.indexOf(0n) + 1)])
  })
}

function testRefusal(options) {
  test('a device without atomics says so, and keeps the connection', async () => {
    const { region, user } = await lendBlock(options, 8)
    await expect(user.peer.fetchAdd(region, 0, 1n)).rejects.toEqual(failure('UNIMPLEMENTED', /atomic/))
    await expect(user.peer.compareSwap(region, 0, 0n, 1n)).rejects.toEqual(failure('UNIMPLEMENTED', /atomic/))
    await user.checkAlive()
  })
}

inEachGrantMode((options) => {
  if (hasAtomics) testAtomics(options)
  else testRefusal(options)

  test('a misaligned or out-of-range atomic, or a bad operand, fails by itself', async () => {
    const { remote, region, owner, user } = await lendBlock(options, 24)
    const { region: shifted } = await owner.lend(remote.subspan(4), 'rw')
    const misaligned = failure('INVALID_ARGUMENT', /multiple of 8/)
    for (const [at, offset, operand, expected] of [
      [region, 4, 1n, misaligned],
      [region.subspan(1), 0, 1n, misaligned],
      [shifted, 8, 1n, misaligned],
      [region, 24, 1n, failure('OUT_OF_RANGE')],
      [region.subspan(0, 12), 8, 1n, failure('OUT_OF_RANGE')],
      [region, -8, 1n, failure('OUT_OF_RANGE')],
      [region, 0.5, 1n, failure('INVALID_ARGUMENT', /offset/)],
      // Python has one type of integer.
      [region, 0, options.python === 'user' ? 1.5 : 1, failure('INVALID_ARGUMENT', /int that fits/)],
      [region, 0, top + 1n, failure('INVALID_ARGUMENT', /64 bits/)],
      [region, 0, -(2n ** 63n) - 1n, failure('INVALID_ARGUMENT', /64 bits/)],
    ]) {
      await expect(user.peer.fetchAdd(at, offset, operand)).rejects.toEqual(expected)
      await expect(user.peer.compareSwap(at, offset, 0n, operand)).rejects.toEqual(expected)
      await expect(user.peer.compareSwap(at, offset, operand, 1n)).rejects.toEqual(expected)
    }
    expect(wordsOf(remote)).toEqual([0n, 0n, 0n])
    await user.checkAlive()
  })
})
