import { expect, test, vi } from 'vitest'
import { firstToSucceed } from './failover.js'

const never = new AbortController().signal
const failing = (message) => () => Promise.reject(new Error(message))

test('an attempt that hangs is overtaken and aborted, and its late result is discarded', async () => {
  const hanging = (signal) => new Promise((resolve) => signal.addEventListener('abort', () => resolve('late')))
  const discard = vi.fn()
  expect(await firstToSucceed([hanging, async () => 'second'], 1, never, discard)).toBe('second')
  await expect.poll(() => discard.mock.calls).toEqual([['late']])
})

test('a failure starts the next attempt at once, and the first error is the one reported', async () => {
  await expect(firstToSucceed([failing('first'), failing('second')], 1e9, never)).rejects.toThrow('first')
})
