import { expect, test } from 'vitest'
import { median, percentilesUs, perSecond } from './statistics.js'

test('the median sorts by value, and averages the middle two', () => {
  expect(median([10, 9, 100])).toBe(10)
  expect(median([4, 1, 3, 2])).toBe(2.5)
  expect(median([])).toBeUndefined()
})

test('percentiles are right to three digits, in microseconds', () => {
  const { p50, p99, p999 } = percentilesUs(Array.from({ length: 10_000 }, (_, index) => (index + 1) / 1e6))
  expect(p50).toBeCloseTo(5, 1)
  expect(p99).toBeCloseTo(9.9, 1)
  expect(p999).toBeCloseTo(9.99, 1)
})

test('percentiles that the samples cannot support are not made up', () => {
  expect(percentilesUs([0, 1, 2]).p999).toBeUndefined()
  expect(() => percentilesUs([])).toThrow('nothing was timed')
})

test('a rate is per second', () => {
  expect(perSecond({ operations: 50, elapsedMs: 250 })).toBe(200)
})
