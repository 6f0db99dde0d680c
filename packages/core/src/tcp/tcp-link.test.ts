import { describe, expect, onTestFinished, test } from 'vitest'
import { connectPair, frameOf, openMemory, pattern, read, until, write } from '../link-contract/harness.fixture.js'
import { failure } from '../memory/pool-contract.fixture.js'
import { rawPeer, record, tcpSubject, u32, u64 } from './tcp.fixture.js'

const subject = tcpSubject()
const chunkBytes = 256 * 1024
const frame = (text) => record(1, frameOf(text))
const target = ({ rkey, addr }) => Buffer.concat([u32(rkey), u64(addr)])

describe('the owner of memory', () => {
  test('fails only the operation that has a stale key, a wrong range or too few rights', async () => {
    const allocate = await openMemory(subject, 1024)
    const { client, server } = await connectPair(subject)
    const other = await connectPair(subject)
    const [remote, local] = [await allocate(pattern(64)), await allocate(64)]
    const [readable, writable, both, stale] = await Promise.all(
      ['r', 'w', 'rw', 'rw'].map((access) => server.link.grant(remote.extent, access)),
    )
    await other.server.link.grant(local.extent, 'rw')
    await stale.withdraw(false)
    const { link } = client
    const refused = [
      write(link, stale, local.extent),
      write(other.client.link, both, local.extent),
      write(link, readable, local.extent),
      read(link, writable, local.extent),
      link.fetchAdd(writable, 1n),
      write(link, { ...both, addr: both.addr + 1n }, local.extent),
      link.fetchAdd({ ...both, addr: both.addr + 4n }, 1n),
    ]
    expect(await Promise.all(refused.map((operation) => operation.catch((error) => error.code)))).toEqual([
      ...Array(5).fill('PERMISSION_DENIED'),
      'OUT_OF_RANGE',
      'INVALID_ARGUMENT',
    ])
    await read(link, readable, local.extent)
    expect(local.bytes).toEqual(pattern(64))
  })

  test('lets no byte of a write land after a withdrawal in mid-record', async () => {
    const allocate = await openMemory(subject, 1024)
    const { socket, end, received } = await rawPeer()
    const { extent, bytes } = await allocate(1000)
    const grant = await end.link.grant(extent, 'w')
    const write = record(3, target(grant), pattern(1000))
    socket.write(Buffer.concat([frame('before'), write.subarray(0, 500)]))
    await end.texts(1)
    await grant.withdraw(false)
    bytes.fill(0)
    socket.write(Buffer.concat([write.subarray(500), frame('after')]))
    expect(await end.texts(2)).toEqual(['before', 'after'])
    expect(bytes).toEqual(Buffer.alloc(1000))
    await expect.poll(received).toEqual(record(7, Buffer.of(1)))
  })

  test('sends no byte for a read that was still waiting at the withdrawal', async () => {
    const allocate = await openMemory(subject, 1024)
    const { socket, end, received } = await rawPeer()
    const grant = await end.link.grant((await allocate(pattern(64))).extent, 'r')
    end.onFrame = () => void grant.withdraw(false)
    while (end.tryPut(Buffer.alloc(60_000)));
    socket.pause().write(Buffer.concat([record(2, target(grant), u32(64)), frame('withdraw')]))
    await end.texts(1)
    socket.resume()
    await until(() => received().includes(record(7, Buffer.of(1))))
    expect(received().includes(pattern(64))).toBe(false)
  })

  test('drops a peer that floods it with reads and takes no replies', async () => {
    const allocate = await openMemory(subject, chunkBytes)
    const { socket, end } = await rawPeer()
    const grant = await end.link.grant((await allocate(chunkBytes)).extent, 'r')
    const read = record(2, target(grant), u32(chunkBytes))
    socket.pause().write(Buffer.alloc(10_000 * read.length, read))
    await until(() => end.errors.length === 1)
    expect(end.errors[0].message).toContain('more than 64 memory requests')
  })
})

test('a heap buffer that user code took away fails its operations, on either end, and no others', async () => {
  const allocate = await openMemory(subject, 1024)
  const { client, server } = await connectPair(subject)
  const [taken, remote, local] = [await allocate(64), await allocate(pattern(64)), await allocate(64)]
  const [ofTaken, ofRemote] = [
    await server.link.grant(taken.extent, 'rw'),
    await server.link.grant(remote.extent, 'rw'),
  ]
  structuredClone(taken.bytes.buffer, { transfer: [taken.bytes.buffer] })
  const moved = failure('FAILED_PRECONDITION', 'transferred')
  await expect(write(client.link, ofTaken, local.extent)).rejects.toEqual(moved)
  await expect(write(client.link, ofRemote, taken.extent)).rejects.toEqual(moved)
  await expect(read(client.link, ofRemote, taken.extent)).rejects.toEqual(moved)
  await read(client.link, ofRemote, local.extent)
  expect(local.bytes).toEqual(pattern(64))
})

test('a frame overtakes all but a few chunks of the transfers before it', async () => {
  const allocate = await openMemory(subject, 2 * chunkBytes)
  const { client, server } = await connectPair(subject)
  const [remote, local] = [await allocate(chunkBytes), await allocate(chunkBytes)]
  const grant = await server.link.grant(remote.extent, 'w')
  let written = 0
  const writes = Array.from({ length: 100 }, () => write(client.link, grant, local.extent).then(() => written++))
  const writtenBefore = new Promise((resolve) => {
    server.onFrame = () => resolve(written)
  })
  await client.send('urgent')
  expect(await writtenBefore).toBeLessThanOrEqual(client.link.chunksInFlight)
  await Promise.all(writes)
})

test.each([
  ['an unknown record', record(99), 'unknown type 99'],
  ['an oversized batch', u32(1 + 256 * 65537), '65537 bytes'],
  ['a reply to nothing', Buffer.concat([record(6, u64(0n)), record(6)]), 'never sent'],
  ['a reply of the wrong size', record(6, Buffer.alloc(9)), '9 bytes where 8 were due'],
  ['an oversized read', record(2, u32(1), u64(0n), u32(2 ** 31)), 'bytes at once'],
])('%s ends the link, after the batches before it', async (_, bytes, text) => {
  const { socket, end, closed } = await rawPeer()
  const pending = Promise.allSettled([end.link.fetchAdd({ addr: 0n, rkey: 1 }, 1n)])
  socket.write(Buffer.concat([frame('good'), bytes, frame('too late')]))
  await Promise.all([closed, pending])
  expect(end.frames.map(String)).toEqual(['good'])
  expect(end.errors).toEqual([failure('INTERNAL', text)])
})

test('what a link sends is, byte for byte, what the protocol specifies', async () => {
  const allocate = await openMemory(subject, 64)
  const { socket, end, received } = await rawPeer()
  const { extent } = await allocate(Buffer.of(0xbe, 0xef))
  const key = { rkey: 0x0a0b0c0d, addr: 0x1122n }
  const { link } = end
  await end.send('hi')
  const operations = Promise.all([
    read(link, key, extent),
    write(link, key, extent),
    link.fetchAdd(key, 5n),
    link.compareSwap(key, 6n, 7n),
  ])
  const hex = (text) => Buffer.from(text.replace(/\s/g, ''), 'hex')
  await expect.poll(received).toEqual(
    hex(`01 0e0000 02000000 80000000 00000000 6869
         02 100000 0d0c0b0a 2211000000000000 02000000
         03 0e0000 0d0c0b0a 2211000000000000 beef
         04 140000 0d0c0b0a 2211000000000000 0500000000000000
         05 1c0000 0d0c0b0a 2211000000000000 0600000000000000 0700000000000000`),
  )
  socket.write(hex('06 020000 cafe   06 000000   06 080000 0100000000000000   06 080000 0001000000000000'))
  expect(await operations).toEqual([undefined, undefined, 1n, 256n])
  expect([...extent.bytes()]).toEqual([0xca, 0xfe])
})

test('a reset in mid-record fails the link and what is outstanding', async () => {
  const { socket, end } = await rawPeer()
  const pending = end.link.fetchAdd({ addr: 0n, rkey: 1 }, 1n)
  socket.write(record(6, u64(0n)).subarray(0, 7), () => socket.resetAndDestroy())
  await expect(pending).rejects.toMatchObject({ code: 'UNAVAILABLE' })
  expect(end.errors).toHaveLength(1)
})

test('close gives up on a peer that takes nothing', async () => {
  const { socket, end } = await rawPeer()
  socket.pause()
  while (end.tryPut(Buffer.alloc(60_000)));
  await expect(end.link.close(10)).resolves.toBeUndefined()
})

test('a lingering close delivers a backlog to a peer that keeps sending', async () => {
  const { client, server } = await connectPair(subject)
  let sent = 0
  while (client.tryPut(Buffer.alloc(60_000))) sent++
  server.onFrame = () => void server.send('still talking')
  await client.link.close(60_000)
  expect(server.frames).toHaveLength(sent)
})

test('both ends read into one shared buffer, so that an idle link holds none', async () => {
  const { client, server } = await connectPair(subject, { start: false })
  const memories = []
  for (const { link } of [client, server]) link.start({ onBatch: (memory) => memories.push(memory), onClose() {} })
  await Promise.all([client.send('a'), server.send('b')])
  await until(() => memories.length === 2)
  expect(memories[0] === memories[1]).toBe(true)
  expect(client.link.sendMemory.bytes).toHaveLength(0)
})

test('segments and frames cross a plain socket by the public API alone, as outside Node.js', async () => {
  Object.defineProperty(process.versions, 'deno', { value: '2', configurable: true })
  onTestFinished(() => void delete process.versions.deno)
  const { client, server } = await connectPair(subject)
  expect(server.link.input.socket.server).not.toBeNull()
  const length = 9_000_001
  await Promise.all([client, server].map((end) => end.sendSegments(1, pattern(length)).then(() => end.send('last'))))
  for (const end of [client, server]) {
    expect(await end.texts(1)).toEqual(['last'])
    expect(Buffer.concat(end.segments[1]).equals(pattern(length))).toBe(true)
  }
})
