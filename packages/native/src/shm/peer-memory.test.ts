import { randomBytes } from 'node:crypto'
import { setTimeout as sleep } from 'node:timers/promises'
import { expect, test } from 'vitest'
import { read, write } from '../../../core/src/link-contract/harness.fixture.js'
import { countMappings, newBlock, pair, record } from './links.fixture.js'
import { maxPools } from './protocol.js'

async function granted(byteLength) {
  const [owner, peer] = await pair()
  const [remote, local] = await Promise.all([newBlock(byteLength), newBlock(byteLength)])
  return { owner, peer, remote, local, key: await owner.grant(remote.extent, 'rw') }
}

test('a key works at once, for just the range that is named', async () => {
  const { peer, remote, local, key } = await granted(4096)
  const data = randomBytes(100)
  local.extent.bytes().set(data, 7)
  await write(peer, { rkey: key.rkey, addr: key.addr + 33n }, local.extent.slice(7, 100))
  expect(remote.bytes()).toEqual(Buffer.concat([Buffer.alloc(33), data], 4096))
  await read(peer, key, local.extent)
  expect(local.bytes()).toEqual(remote.bytes())
  expect(peer.stats()).toMatchObject({ bytesSent: 100, bytesReceived: 4096 })
})

test('atomics are unsigned and 64 bits wide', async () => {
  const { peer, remote, key } = await granted(64)
  const most = 2n ** 64n - 1n
  expect(await peer.fetchAdd(key, most)).toBe(0n)
  expect(await peer.compareSwap(key, 1n, 5n)).toBe(most)
  expect(await peer.fetchAdd(key, 3n)).toBe(most)
  expect(await peer.compareSwap(key, 2n, 2n ** 63n)).toBe(2n)
  expect(remote.bytes().readBigUInt64LE()).toBe(2n ** 63n)
})

test('a key that the peer made up fails the operation alone', async () => {
  const { peer, local, key } = await granted(4096)
  for (const addr of [1n, 4096n, 2n ** 64n - 1n]) {
    await expect(read(peer, { ...key, addr }, local.extent)).rejects.toMatchObject({ code: 'OUT_OF_RANGE' })
    await expect(write(peer, { ...key, addr }, local.extent)).rejects.toMatchObject({ code: 'OUT_OF_RANGE' })
    await expect(peer.fetchAdd({ ...key, addr }, 1n)).rejects.toMatchObject({ code: 'OUT_OF_RANGE' })
  }
  await expect(read(peer, { ...key, rkey: 99 }, local.extent)).rejects.toMatchObject({ code: 'FAILED_PRECONDITION' })
  expect(await peer.fetchAdd(key, 1n)).toBe(0n)
})

test('the peer maps a pool once, and unmaps it when it closes', async () => {
  const { owner, peer, remote, local, key } = await granted(4096)
  await read(peer, key, local.extent)
  const mapped = countMappings()
  const again = await owner.grant(remote.extent.slice(64, 64), 'r')
  await read(peer, again, local.extent.slice(0, 64))
  expect(countMappings()).toBe(mapped)
  await Promise.all([key.withdraw(true), again.withdraw(true), remote.close()])
  await expect.poll(countMappings).toBe(mapped - 2)
  await expect(read(peer, key, local.extent)).rejects.toMatchObject({ code: 'FAILED_PRECONDITION' })
})

test('more pools than the socket holds are passed in turn, up to a limit', async () => {
  const [owner, peer] = await pair()
  const blocks = await Promise.all(Array.from({ length: maxPools + 1 }, () => newBlock(64)))
  const extra = blocks.pop()
  const keys = await Promise.all(blocks.map(({ extent }) => owner.grant(extent, 'rw')))
  await Promise.all(keys.map((key, index) => peer.fetchAdd(key, BigInt(index))))
  expect(blocks.map((block) => block.bytes().readUInt32LE())).toEqual([...blocks.keys()])
  await expect(owner.grant(extra.extent, 'rw')).rejects.toMatchObject({ code: 'RESOURCE_EXHAUSTED' })
  await blocks[0].close()
  expect(await peer.fetchAdd(await owner.grant(extra.extent, 'rw'), 1n)).toBe(0n)
})

test('copies that follow one another let the event loop run', async () => {
  const { peer, local, key } = await granted(2 ** 20)
  let fired = false
  setTimeout(() => (fired = true), 1)
  for (let copies = 0; !fired && copies < 20_000; copies++) await write(peer, key, local.extent)
  expect(fired).toBe(true)
})

test('operations that still wait when the link closes fail, and touch nothing', async () => {
  const { peer, remote, local, key } = await granted(2 ** 20)
  const writes = Promise.allSettled(Array.from({ length: 500 }, () => write(peer, key, local.extent)))
  const closed = peer.close(0)
  local.extent.bytes().fill(1)
  await closed
  expect((await writes).at(-1).reason).toMatchObject({ code: 'UNAVAILABLE' })
  expect(remote.bytes().includes(1)).toBe(false)
})

test('a forced withdrawal waits until the peer has stopped', async () => {
  const { key } = await granted(64)
  const forced = key.withdraw(false).then(() => 'withdrawn')
  expect(await Promise.race([forced, sleep(20, 'waiting')])).toBe('waiting')
  await key.withdraw(true)
  expect(await forced).toBe('withdrawn')
})

test('closing ends the grants of a peer that is responsive', async () => {
  const { owner, peer, remote, local, key } = await granted(64)
  const seen = record(peer)
  await Promise.all([owner.close(0), key.withdraw(false)])
  await expect(write(peer, key, local.extent)).rejects.toBe(await seen.closed())
  await expect(owner.grant(remote.extent, 'r')).rejects.toMatchObject({ code: 'UNAVAILABLE' })
})
