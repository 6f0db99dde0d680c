import { randomUUID } from 'node:crypto'
import { describe, expect, it } from 'vitest'
import { startServer } from '../support/index.js'

const fixture = new URL('./soak.fixture.js', import.meta.url)

/** Compiled code and type feedback still grow a little after the warm-up. */
const heapSlackBytes = 1.5 * 2 ** 20

const addresses = {
  tcp: () => 'tcp://127.0.0.1:0',
  shm: () => `shm://soak-${randomUUID()}`,
  rdma: () => `rdma://${process.env.RDMA_RPC_TEST_HOST}:0`,
}

export function soak(link, { cycles, calls, connections }) {
  async function startEnds() {
    const [server, client] = await Promise.all([
      startServer(fixture, { ownProcess: true, address: addresses[link]() }),
      startServer(fixture, { ownProcess: true, address: addresses.tcp() }),
    ])
    return { server, client }
  }

  /**
   * Closing a link takes a moment after the connection has ended, and borrowed RDMA buffers are unpinned some
   * seconds after their last use, so this waits for two equal readings.
   */
  async function settledUsage(end) {
    let last
    const isSteady = async () => {
      const before = last
      last = await end.usage()
      return before?.descriptors === last.descriptors && before.pinnedKiB === last.pinnedKiB
    }
    await expect.poll(isSteady, { interval: link === 'rdma' ? 8000 : 200 }).toBe(true)
    return last
  }

  /** Runs a tenth of the work to warm up, and then all of it. */
  async function expectFlat({ server, client }, work, count) {
    await work(Math.ceil(count / 10))
    const baselines = await Promise.all([server, client].map(settledUsage))
    await work(count)
    for (const [index, end] of [server, client].entries()) {
      const { heapBytes, ...resources } = baselines[index]
      await expect.poll(end.usage, { timeout: 30_000 }).toMatchObject(resources)
      expect((await end.usage()).heapBytes).toBeLessThan(heapBytes + heapSlackBytes)
    }
    expect(await server.stats()).toMatchObject({ activeCalls: 0, failedCalls: 0 })
  }

  describe(`over ${link}`, () => {
    it(`${cycles} connections, ${connections} at once and ${calls} calls leave nothing behind`, async () => {
      const ends = await startEnds()
      const { server, client } = ends
      expect(await client.crowd(server.address, connections)).toBe(connections)
      await expectFlat(ends, (count) => client.cycle(server.address, count), cycles)
      await expectFlat(ends, (count) => client.call(server.address, count), calls)
      expect(await server.logs()).toEqual([])
    })
  })
}
