import { afterEach, beforeEach, expect, test, vi } from 'vitest'
import { NoticeType, notice } from './notices.js'
import { Path } from './path.js'

vi.mock('@rdma-rpc/core', async (original) => ({
  ...(await original()),
  setInterval: (...args) => setInterval(...args),
  clearInterval: (timer) => clearInterval(timer),
}))
beforeEach(() => void vi.useFakeTimers())
afterEach(() => void vi.useRealTimers())

test.each([
  ['is closed if its cable is silent', false],
  ['stays open if the peer is only slow', true],
])('a path that waits for a key %s', async (_, isAlive) => {
  const work = { completions: 0, hasPosted: false }
  function transfer() {
    work.hasPosted = !isAlive
    return isAlive ? Promise.resolve(work.completions++) : new Promise(() => {})
  }
  const memory = { work, transfer, holdPool: async () => {}, grant: async () => ({ addr: 0n, rkey: 1 }) }
  const link = { memory, start() {}, sendNotice() {}, abandon() {} }
  const owner = { grants: { forget() {} }, onPrepared() {}, onClosed: vi.fn(async () => {}) }
  const path = new Path(1, link, owner)
  link.onNotice(notice(NoticeType.flushWord, 2))
  path.prepare({ key: { addr: 0n, rkey: 3 }, offset: 0, extent: { slab: {}, byteLength: 2 ** 20 } })
  await vi.advanceTimersByTimeAsync(1900)
  expect(owner.onClosed).toHaveBeenCalledTimes(isAlive ? 0 : 1)
  await path.close('the test is over')
})
