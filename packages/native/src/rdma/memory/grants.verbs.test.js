import { pinnedPoolBytes, rdmaAddresses } from '@rdma-rpc/native'
import { describe, expect, test } from 'vitest'
import { hasWindows } from '../../../../../test/support/device.js'
import { read, write } from '../../../../core/src/link-contract/harness.fixture.js'
import { connectPair, openMemory, pattern, pinnedKiB, rdmaSubject, until } from '../links.fixture.js'

const refused = { code: 'PERMISSION_DENIED', message: expect.stringContaining('REM_ACCESS_ERR') }

// No library checks a key here: whatever is refused, the device refuses.
describe.each([...(hasWindows ? [['memory windows', true]] : []), ['a domain for each connection', false]])(
  'with %s',
  (_, windows) => {
    const subject = rdmaSubject({ rdma: { windows } })

    /** The grant is the middle of `remote`. */
    async function setUp(access) {
      const allocate = await openMemory(subject, 2 ** 20)
      const { client, server } = await connectPair(subject)
      const [remote, local] = [await allocate(pattern(192)), await allocate(64)]
      const grant = await server.link.grant(remote.extent.slice(64, 64), access)
      await server.send('granted')
      await client.texts(1)
      return { client, server, remote, local, grant }
    }

    test.each(['read', 'write'])(
      "another client's key is no good to %s with, and its owner is undisturbed",
      async (verb) => {
        const { client, server, remote, local, grant } = await setUp('rw')
        const other = await connectPair(subject)
        await expect({ read, write }[verb](other.client.link, grant, local.extent)).rejects.toMatchObject(refused)
        await until(() => other.client.errors.length > 0 && other.server.errors.length > 0)
        expect([remote.bytes, local.bytes]).toEqual([pattern(192), Buffer.alloc(64)])
        await read(client.link, grant, local.extent)
        expect(local.bytes).toEqual(pattern(192).subarray(64, 128))
        expect([...client.errors, ...server.errors]).toEqual([])
      },
    )

    test.each([
      ['a write to a read-only grant', 'r', 'write', 0n],
      ['a read of a write-only grant', 'w', 'read', 0n],
      ['a write one byte past the end', 'rw', 'write', 1n],
      ['a read one byte before the start', 'rw', 'read', -1n],
    ])('%s is refused', async (_, access, verb, shift) => {
      const { client, remote, local, grant } = await setUp(access)
      const key = { addr: grant.addr + shift, rkey: grant.rkey }
      await expect({ read, write }[verb](client.link, key, local.extent)).rejects.toMatchObject(refused)
      expect([remote.bytes, local.bytes]).toEqual([pattern(192), Buffer.alloc(64)])
    })

    test('a link that is closing ends its grants with the connection, and not with an access error', async () => {
      const { client, server, local, grant } = await setUp('r')
      await read(client.link, grant, local.extent)
      const closing = Promise.all([server.link.close(60_000), grant.withdraw(false)])
      const reading = read(client.link, grant, local.extent).catch(({ code }) => code)
      // The device answers before either end hears of the goodbye.
      process.nextTick(() => Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 300))
      expect([undefined, 'UNAVAILABLE']).toContain(await reading)
      await closing
    })

    test('force does not wait for the send queue', async () => {
      const { client, server, remote, local, grant } = await setUp('r')
      const theirs = await client.link.grant(local.extent, 'r')
      await client.send('granted')
      await server.texts(1)
      const readTheirs = () => read(server.link, theirs, remote.extent.slice(0, 64)).then(() => 'a read')
      const reads = Array.from({ length: 64 }, readTheirs)
      expect(await Promise.race([...reads, grant.withdraw(false).then(() => 'force')])).toBe('force')
      await Promise.all(reads)
    })

    test.each([true, false])(
      'a withdrawn key stays dead when its memory is granted again (peer stopped: %s)',
      async (stopped) => {
        const { client, server, remote, local, grant } = await setUp('w')
        await server.link.grant(remote.extent.slice(64, 64), 'r')
        await grant.withdraw(stopped)
        await server.link.grant(remote.extent.slice(64, 64), 'w')
        await server.send('granted again')
        await client.texts(2)
        await expect(write(client.link, grant, local.extent)).rejects.toMatchObject(refused)
        expect(remote.bytes).toEqual(pattern(192))
      },
    )

    test('no key comes back, though one window has only 256', async () => {
      const { server, remote } = await setUp('r')
      // It keeps the range registered, and so the others' window alive.
      await server.link.grant(remote.extent, 'r')
      const keys = new Set()
      for (let count = 0; count < 270; count++) {
        const grant = await server.link.grant(remote.extent, 'r')
        keys.add(grant.rkey)
        await grant.withdraw(true)
      }
      expect(keys.size).toBe(270)
    })

    test('closing with grants outstanding unpins everything', async () => {
      const pool = subject.createPool(2 ** 20)
      const before = [pinnedKiB(), pinnedPoolBytes()]
      const { client, server } = await connectPair(subject)
      const block = await pool.alloc(2 ** 19)
      const hold = subject.holdSpan(block, 'The span')
      for (let count = 0; count < 3; count++) await server.link.grant(hold.extent, 'rw')
      expect(pinnedKiB()).toBeGreaterThan(before[0] + 512)
      await Promise.all([client.link.close(0), server.link.close(0)])
      hold.end()
      await pool.close()
      await until(() => pinnedKiB() <= before[0] && pinnedPoolBytes() === before[1])
    })
  },
)

test('without windows a transfer reuses the region of the last, which goes with its pool', async () => {
  const subject = rdmaSubject({ rdma: { windows: false } })
  const { extent } = await (await openMemory(subject, 2 ** 16))(4096)
  const { client, server } = await connectPair(subject)
  const grant = await server.link.grant(extent, 'w')
  await server.send('granted')
  await client.texts(1)
  const pool = subject.createPool(2 ** 20)
  const hold = subject.holdSpan(await pool.alloc(2 ** 16), 'The span')
  const before = client.link.stats().pinnedBytes
  for (const offset of [0, 4096, 100]) {
    await write(client.link, grant, hold.extent.slice(offset, 4096))
    expect(client.link.stats().pinnedBytes - before).toBe(2 ** 16)
  }
  hold.end()
  await pool.close()
  expect(client.link.stats().pinnedBytes).toBe(before)
})

if (hasWindows) {
  test('a span that is granted to many peers is pinned once', async () => {
    const subject = rdmaSubject()
    const { extent } = await (await openMemory(subject, 2 ** 21))(2 ** 20)
    const { client, server } = await connectPair(subject)
    await server.link.grant(extent, 'r')
    const pinned = pinnedKiB()
    await client.link.grant(extent, 'rw')
    expect(pinnedKiB()).toBe(pinned)
  })
}

if (hasWindows) {
  test('a pool is registered once for a device, however often it is asked to and used', async () => {
    const subject = rdmaSubject()
    const pool = subject.createPool(2 ** 20)
    const before = pinnedPoolBytes()
    await Promise.all([pool.register(), pool.register()])
    const registered = pinnedPoolBytes()
    expect(registered - before).toBeLessThanOrEqual(new Set(rdmaAddresses().map(({ device }) => device)).size * 2 ** 20)
    expect(registered).toBeGreaterThan(before)
    const { client, server } = await connectPair(subject)
    const hold = subject.holdSpan(await pool.alloc(64), 'The span')
    const grant = await server.link.grant(hold.extent, 'r')
    await server.send('granted')
    await client.texts(1)
    await read(client.link, grant, hold.extent)
    await grant.withdraw(true)
    expect(pinnedPoolBytes()).toBe(registered)
    hold.end()
    await pool.close()
    expect(pinnedPoolBytes()).toBe(before)
  })
}

if (hasWindows) {
  test('a registered pool that is dropped without being closed is unpinned', async () => {
    const before = pinnedPoolBytes()
    await (async () => {
      await rdmaSubject()
        .createPool(2 ** 20)
        .register()
      expect(pinnedPoolBytes()).toBeGreaterThan(before)
    })()
    await until(() => {
      globalThis.gc()
      return pinnedPoolBytes() === before
    })
  })
}
