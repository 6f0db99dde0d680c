import { describe, expect, test } from 'vitest'
import { countNotReady } from '../../packages/native/src/rdma/links.fixture.js'
import { dial, pattern, range, sameBytes, useServer } from '../support/index.js'
import { pinnedKiB, Store } from './store.fixture.js'

const address = `rdma://${process.env.RDMA_RPC_TEST_HOST}:0`

describe('with default options', () => {
  const t = useServer(new URL('./store.fixture.js', import.meta.url), { service: Store, address })

  // First, since buffers that an earlier test had borrowed would be unpinned meanwhile, and offset the growth.
  test('a connection pins at most 512 KiB at either end, also after a large message', async () => {
    const pinned = async () => [pinnedKiB(), await t.server.pinnedKiB()]
    const before = await pinned()
    const connection = await dial(t.server.address)
    await connection.client(Store).echo(pattern(2 ** 20))
    const grown = async () => (await pinned()).map((after, end) => after - before[end])
    // Its bounce buffers go once it is idle.
    await expect.poll(async () => Math.max(...(await grown())), { timeout: 30_000 }).toBeLessThanOrEqual(512)
    expect(Math.min(...(await grown()))).toBeGreaterThan(0)
  })

  test('2,000 calls at a blocked server all succeed, and never find it without a receive buffer', async () => {
    await t.client.echo(pattern(1))
    const before = countNotReady()
    const blocking = t.client.block(1000)
    const replies = await Promise.all(range(2000).map((seed) => t.client.echo(pattern(200, seed))))
    await blocking
    expect(replies.findIndex((reply, seed) => !sameBytes(reply, pattern(200, seed)))).toBe(-1)
    expect(t.connection.stats().creditStalls).toBeGreaterThan(0)
    expect(countNotReady()).toBe(before)
  })
})

// A server of its own, since giving back the credits that an earlier test had borrowed takes a SEND for each.
describe('on a connection that has not been busy', () => {
  const t = useServer(new URL('./store.fixture.js', import.meta.url), { service: Store, address })

  test('lone calls cost at most 2.1 SENDs, and calls made together 0.25', async () => {
    const sendsPerCall = async (rounds, together) => {
      const sends = async () => t.connection.stats().sends + (await t.server.stats()).sends
      const before = await sends()
      for (const _ of range(rounds)) await Promise.all(range(together).map(() => t.client.echo(pattern(64))))
      return ((await sends()) - before) / (rounds * together)
    }
    expect(await sendsPerCall(200, 1)).toBeLessThanOrEqual(2.1)
    expect(await sendsPerCall(4, 128)).toBeLessThanOrEqual(0.25)
  })
})
