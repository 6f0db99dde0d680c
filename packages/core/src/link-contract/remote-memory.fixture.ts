import { describe, expect, test } from 'vitest'
import type { RemoteKey } from '../index.js'
import { connectPair, type LinkSubject, openMemory, pattern, read, write } from './harness.fixture.js'

const advance = ({ addr, rkey }: RemoteKey, bytes: number): RemoteKey => ({ addr: addr + BigInt(bytes), rkey })

export function describeRemoteMemory(subject: LinkSubject): void {
  async function setUp(contents: Buffer | number) {
    const allocate = await openMemory(subject, 8 * 2 ** 20)
    const { client, server } = await connectPair(subject)
    await allocate(100)
    const remote = await allocate(contents)
    const grant = await server.link.grant(remote.extent, 'rw')
    // A key is usable once a frame sent after the grant has arrived.
    await server.send('granted')
    await client.texts(1)
    return { allocate, client, server, remote, grant }
  }

  describe('one-sided operations', () => {
    test('a write is visible to the frame after it, and touches only its range', async () => {
      const { allocate, client, server, remote, grant } = await setUp(4096)
      const local = await allocate(pattern(2000))
      let seen: Buffer | undefined
      server.onFrame = () => {
        seen = Buffer.from(remote.bytes)
      }
      await write(client.link, advance(grant, 33), local.extent.slice(5, 1001))
      await client.send('written')
      await server.texts(1)
      expect(seen).toEqual(Buffer.concat([Buffer.alloc(33), local.bytes.subarray(5, 1006), Buffer.alloc(3062)]))
    })

    test('whole chunks move both ways', async () => {
      const total = 2 ** 21
      const { allocate, client, remote, grant } = await setUp(pattern(total, 1))
      const local = await allocate(total)
      const step = Math.min(client.link.chunkBytes, total)
      const offsets = Array.from({ length: Math.ceil(total / step) }, (_, index) => index * step)
      const chunk = (at: number) => [advance(grant, at), local.extent.slice(at, Math.min(step, total - at))] as const
      await Promise.all(offsets.map((at) => read(client.link, ...chunk(at))))
      expect(local.bytes.equals(pattern(total, 1))).toBe(true)
      local.bytes.set(pattern(total, 2))
      await Promise.all(offsets.map((at) => write(client.link, ...chunk(at))))
      expect(remote.bytes.equals(pattern(total, 2))).toBe(true)
    })

    test('hundreds of operations may be outstanding', async () => {
      const { allocate, client, grant } = await setUp(pattern(900))
      const local = await allocate(900)
      const offsets = Array.from({ length: 300 }, (_, index) => index * 3)
      await Promise.all(offsets.map((at) => read(client.link, advance(grant, at), local.extent.slice(at, 3))))
      expect(local.bytes.equals(pattern(900))).toBe(true)
    })

    test('atomics are unsigned, wrap and return the old value, or a device without them says so', async () => {
      const { client, remote, grant } = await setUp(16)
      const word = advance(grant, 8)
      if (process.env.RDMA_RPC_TEST_ATOMICS === '0') {
        await expect(client.link.fetchAdd(word, 1n)).rejects.toMatchObject({ code: 'UNIMPLEMENTED' })
        return
      }
      const olds = await Promise.all(Array.from({ length: 20 }, () => client.link.fetchAdd(word, 1n)))
      expect(new Set(olds)).toEqual(new Set(Array.from({ length: 20 }, (_, index) => BigInt(index))))
      const largest = 2n ** 64n - 1n
      expect(await client.link.compareSwap(word, 19n, 5n)).toBe(20n)
      expect(await client.link.compareSwap(word, 20n, largest)).toBe(20n)
      expect(await client.link.fetchAdd(word, 3n)).toBe(largest)
      expect([...remote.block.view(BigUint64Array)]).toEqual([0n, 2n])
    })

    test('withdrawing is repeatable, works after close, and spares the connection', async () => {
      const { client, server, remote, grant } = await setUp(64)
      const second = await server.link.grant(remote.extent, 'r')
      await Promise.all([grant.withdraw(true), grant.withdraw(true)])
      await client.send('alive')
      expect(await server.texts(1)).toEqual(['alive'])
      await Promise.all([client.link.close(0), server.link.close(0)])
      expect(await second.withdraw(false)).toBeUndefined()
    })

    test('closing settles every outstanding operation, and refuses later ones', async () => {
      const { allocate, client, grant } = await setUp(4096)
      const local = await allocate(4096)
      const outcomes = Promise.allSettled(Array.from({ length: 200 }, () => read(client.link, grant, local.extent)))
      await client.link.close(0)
      for (const outcome of await outcomes) {
        if (outcome.status === 'rejected') expect(outcome.reason).toMatchObject({ code: 'UNAVAILABLE' })
      }
      await expect(write(client.link, grant, local.extent)).rejects.toMatchObject({ code: 'UNAVAILABLE' })
    })
  })
}
