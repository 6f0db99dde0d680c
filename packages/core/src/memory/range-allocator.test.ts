import fc from 'fast-check'
import { expect, test } from 'vitest'
import { RangeAllocator } from './range-allocator.js'

const numRuns = 300 * Number(process.env.RDMA_RPC_FUZZ_SCALE ?? 1)

/** Throws if two ranges overlap or one lies outside. */
function largestGap(ranges, capacity) {
  let end = 0
  let largest = 0
  for (const { offset, size } of [...ranges.toSorted((a, b) => a.offset - b.offset), { offset: capacity, size: 0 }]) {
    if (offset < end) throw new Error(`The range at ${offset} overlaps the one that ends at ${end}.`)
    largest = Math.max(largest, offset - end)
    end = offset + size
  }
  return largest
}

test('ranges are aligned and disjoint, fail only without a gap, and merge back into one', () => {
  const size = fc.oneof(fc.integer({ min: 1, max: 300 }), fc.integer({ min: 1, max: 9000 }))
  const step = fc.oneof(fc.record({ take: size }), fc.record({ give: fc.nat() }))
  const steps = fc.array(step, { maxLength: 150, size: 'max' })
  const property = fc.property(fc.integer({ min: 1, max: 40_000 }), steps, (capacity, steps) => {
    const allocator = new RangeAllocator(capacity)
    const live = []
    for (const { take, give } of steps) {
      if (take === undefined) {
        for (const range of live.splice(give % (live.length + 1), 1)) allocator.give(range)
        continue
      }
      const fits = largestGap(live, capacity) >= take
      const range = allocator.take(take)
      expect(range !== undefined).toBe(fits)
      if (range === undefined) continue
      expect(range.offset % 64 === 0 && range.size >= take && range.size < take + 64).toBe(true)
      live.push(range)
    }
    largestGap(live, capacity)
    expect(allocator.usedBytes).toBe(live.reduce((sum, range) => sum + range.size, 0))
    for (const range of live) allocator.give(range)
    expect(allocator.take(capacity)).toEqual({ offset: 0, size: capacity })
  })
  fc.assert(property, { seed: 1, numRuns })
})

test('finds the one range that fits behind many of its class that do not', () => {
  const allocator = new RangeAllocator(20 * (1024 + 64) + 1984)
  const holes = Array.from({ length: 20 }, () => [allocator.take(1024), allocator.take(64)][0])
  const fitting = allocator.take(1984)
  for (const range of [...holes, fitting]) allocator.give(range)
  expect(allocator.take(1984)).toEqual(fitting)
})

test('counts past 32 bits', () => {
  const allocator = new RangeAllocator(2 ** 40)
  const ranges = [2 ** 38, 1, 2 ** 39].map((bytes) => allocator.take(bytes))
  expect(ranges.map((range) => range.offset)).toEqual([0, 2 ** 38, 2 ** 38 + 64])
  expect(allocator.take(2 ** 38)).toBeUndefined()
  for (const range of ranges) allocator.give(range)
  expect(allocator.take(2 ** 40).offset).toBe(0)
})
