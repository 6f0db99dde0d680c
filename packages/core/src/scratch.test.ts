import { expect, test } from 'vitest'
import { joinInScratch, returnScratch, takeScratch } from './scratch.js'

test.each([0, 1, 64, 65, 4097, 65_540, 2 ** 20, 2 ** 20 + 1])('%i bytes get a buffer that wastes little', (bytes) => {
  const { length } = takeScratch(bytes).bytes
  expect(length).toBeGreaterThanOrEqual(bytes)
  expect(length).toBeLessThanOrEqual(Math.max(64, 1.25 * bytes))
})

test('a returned buffer is taken once more, and not twice', () => {
  const memory = joinInScratch([Buffer.alloc(9000, 1), Buffer.of(2)])
  expect([...memory.bytes.subarray(8999, 9001)]).toEqual([1, 2])
  returnScratch(memory)
  expect([takeScratch(9001) === memory, takeScratch(9001) === memory]).toEqual([true, false])
})

test('no more than 64 MiB wait to be reused', () => {
  const buffers = [1, 2, 3].map(() => takeScratch(24 * 2 ** 20))
  for (const memory of buffers) returnScratch(memory)
  expect(buffers.map(() => buffers.includes(takeScratch(24 * 2 ** 20)))).toEqual([true, true, false])
})

test('a buffer that nobody takes is let go', async () => {
  const weakly = (memory) => {
    returnScratch(memory)
    return new WeakRef(memory)
  }
  const kept = weakly(takeScratch(3_000_000))
  const isKept = () => {
    globalThis.gc()
    return kept.deref() !== undefined
  }
  await expect.poll(isKept, { interval: 500 }).toBe(false)
})
