import { getEventListeners } from 'node:events'
import { expect, test } from 'vitest'
import { hasAtomics } from '../support/device.js'
import { failureOf, pattern, range, sameBytes } from '../support/observe.js'
import { closedAfterTest, connected, thrownBy, verbsError } from './checks.fixture.js'
import { allocate, closeEnd, equip, host, quietPool, resolve } from './connections.fixture.js'

const success = (id, operation, byteLength) => ({ id, status: 'SUCCESS', operation, byteLength })
const take = (queue, count) => Promise.all(range(count).map(() => queue.next()))

test('sends messages of every size into the posted receives, in order', async () => {
  const { client, server } = await connected()
  const [source, sink] = [await client.memory(8192, {}), await server.memory(4 * 8192)]
  source.bytes.set(pattern(8192))
  const lengths = [0, 1, 65, 8190]

  for (const [id, length] of lengths.entries()) {
    server.queuePair.postReceive({ id: 2 ** 50 + id, region: sink.region, offset: id * 8192, length: 8192 })
    client.queuePair.postSend({ id: -id - 1, region: source.region, offset: 2, length })
  }

  expect(await take(client.completions, 4)).toEqual(lengths.map((length, id) => success(-id - 1, 'send', length)))
  expect(await take(server.completions, 4)).toEqual(
    lengths.map((length, id) => success(2 ** 50 + id, 'receive', length)),
  )
  const expected = new Uint8Array(4 * 8192)
  for (const [id, length] of lengths.entries()) expected.set(source.bytes.subarray(2, 2 + length), id * 8192)
  expect(sameBytes(sink.bytes, expected)).toBe(true)
})

test("writes and reads the peer's memory, without a completion there", async () => {
  const { client, server } = await connected()
  const [source, sink, remote] = [await client.memory(5000), await client.memory(5000), await server.memory(5000)]
  source.bytes.set(pattern(5000))
  const { addr, rkey } = remote.region

  client.queuePair.postWrite({ id: 1, region: source.region, offset: 1000 }, { addr: addr + 1000n, rkey })
  client.queuePair.postRead({ id: 2, region: sink.region }, remote.region)

  expect(await take(client.completions, 2)).toEqual([success(1, 'write', 4000), success(2, 'read', 5000)])
  expect(sameBytes(sink.bytes, source.bytes.fill(0, 0, 1000))).toBe(true)
  expect(server.completions.poll()).toEqual([])
})

if (hasAtomics) {
  test('adds and swaps atomically, and returns the value from before', async () => {
    const { client, server } = await connected()
    const [local, remote] = [await client.memory(32), await server.memory(8)]
    const { queuePair, completions } = client
    const slot = (id) => ({ id, region: local.region, offset: 8 * id })
    remote.block.view(BigUint64Array)[0] = 2n ** 63n

    queuePair.postFetchAdd(slot(0), remote.region, 7n)
    queuePair.postFetchAdd(slot(1), remote.region, -2n)
    queuePair.postCompareSwap(slot(2), remote.region, 5n, 1n)
    queuePair.postCompareSwap(slot(3), remote.region, 2n ** 63n + 5n, 42n)

    const operations = ['fetchAdd', 'fetchAdd', 'compareSwap', 'compareSwap']
    expect(await take(completions, 4)).toEqual(operations.map((operation, id) => success(id, operation, 8)))
    expect([...local.block.view(BigUint64Array)]).toEqual([0n, 7n, 5n, 5n].map((added) => 2n ** 63n + added))
    expect(remote.block.view(BigUint64Array)[0]).toBe(42n)
  })
}

test('a request beyond its rights fails, changes nothing, and flushes those behind it', async () => {
  const { client, server } = await connected()
  const [local, remote] = [await client.memory(8), await server.memory(8, { remoteRead: true })]
  local.bytes.fill(1)
  client.queuePair.postReceive({ id: 2, region: local.region })
  client.queuePair.postWrite({ id: 1, region: local.region }, remote.region)

  expect((await take(client.completions, 2)).sort((one, other) => one.id - other.id)).toEqual([
    { id: 1, status: 'REM_ACCESS_ERR', operation: 'write', byteLength: 0 },
    { id: 2, status: 'WR_FLUSH_ERR', operation: 'receive', byteLength: 0 },
  ])
  expect(remote.bytes).toEqual(new Uint8Array(8))
})

test('a full work queue throws ENOMEM until completions are taken', async () => {
  const { client, server } = await connected({ depth: 3, entries: 16 })
  const [{ region }, remote] = [await client.memory(8), await server.memory(8)]
  const write = (id) => client.queuePair.postWrite({ id, region }, remote.region)
  const receive = (id) => client.queuePair.postReceive({ id, region })
  range(3).forEach(write)
  range(3).forEach(receive)

  expect(thrownBy(() => write(3))).toEqual(verbsError('ENOMEM', 'ibv_post_send', 'send queue is full'))
  expect(thrownBy(() => receive(3))).toEqual(verbsError('ENOMEM', 'ibv_post_recv', 'receive queue is full'))
  expect(await take(client.completions, 3)).toEqual(range(3).map((id) => success(id, 'write', 8)))
  write(4)
  expect(await client.completions.next()).toEqual(success(4, 'write', 8))
})

test('an aborted wait takes no completion, and a finished one leaves no listener', async () => {
  const { client, server } = await connected()
  const [{ region }, remote] = [await client.memory(8), await server.memory(8)]
  const [aborted, kept] = [new AbortController(), new AbortController()]
  const first = failureOf(client.completions.next({ signal: aborted.signal }))
  const second = client.completions.next({ signal: kept.signal })

  aborted.abort('enough')
  client.queuePair.postWrite({ id: 1, region }, remote.region)

  expect(await first).toBe('enough')
  expect(await failureOf(client.completions.next({ signal: aborted.signal }))).toBe('enough')
  expect(await second).toEqual(success(1, 'write', 8))
  expect(getEventListeners(kept.signal, 'abort')).toEqual([])
  expect(await failureOf(client.completions.next({ timeoutMs: 1 }))).toEqual(verbsError('EINVAL', 'ibv_poll_cq'))
  expect(await failureOf(client.completions.next({ signal: {} }))).toEqual(verbsError('EINVAL', 'ibv_poll_cq'))
})

test('bad requests are refused before the device sees them, so the connection lives', async () => {
  const { client, server } = await connected()
  const { queuePair } = client
  const [{ region }, readOnly, closed] = [await client.memory(16), await client.memory(16, {}), await client.memory(8)]
  const { region: remote } = await server.memory(16)
  closed.region.close()
  const good = { id: 1, region }
  const refusals = [
    ['EINVAL', 'must be an object', () => queuePair.postSend()],
    ['EINVAL', 'id of a request must be a number', () => queuePair.postSend({ region, id: 1n })],
    ['EINVAL', 'must be a MemoryRegion', () => queuePair.postSend({ id: 1, region: { ...region } })],
    ['EINVAL', 'another protection domain', () => queuePair.postSend({ id: 1, region: remote })],
    ['EINVAL', 'offset must be', () => queuePair.postSend({ ...good, offset: -1 })],
    ['EINVAL', 'length must be', () => queuePair.postSend({ ...good, length: Number.NaN })],
    ['EINVAL', '9 bytes at offset 8 do not fit', () => queuePair.postSend({ ...good, offset: 8, length: 9 })],
    ['EINVAL', 'addr must be a bigint', () => queuePair.postWrite(good, { addr: 1, rkey: 1 })],
    ['EINVAL', 'rkey must be', () => queuePair.postRead(good, { addr: 1n, rkey: 2 ** 32 })],
    ...(hasAtomics
      ? [
          ['EINVAL', 'multiple of 8', () => queuePair.postFetchAdd(good, { ...remote, addr: remote.addr + 4n }, 1n)],
          ['EINVAL', '8 bytes long', () => queuePair.postFetchAdd({ ...good, length: 16 }, remote, 1n)],
          ['EINVAL', 'add must be a bigint', () => queuePair.postFetchAdd(good, remote)],
          ['EINVAL', 'next must be a bigint', () => queuePair.postCompareSwap(good, remote, 0n, 2n ** 64n)],
        ]
      : []),
    ['EACCES', 'lacks localWrite', () => queuePair.postRead({ id: 1, region: readOnly.region }, remote)],
    ['EBADF', 'MemoryRegion is closed', () => queuePair.postSend({ id: 1, region: closed.region })],
  ]

  for (const [code, message, post] of refusals)
    expect(thrownBy(post)).toEqual(verbsError(code, 'ibv_post_send', message))

  queuePair.postWrite(good, remote)
  expect(await client.completions.next()).toEqual(success(1, 'write', 16))
})

test('a read that the connection could never carry is refused', async () => {
  const { client, server } = await connected({ parameters: { responderResources: 0 } })
  const [{ region }, remote] = [await server.memory(8), await client.memory(8)]
  expect(thrownBy(() => server.queuePair.postRead({ id: 1, region }, remote.region))).toEqual(
    verbsError('EINVAL', 'ibv_post_send', 'initiatorDepth of 0'),
  )
})

test('only receives can be posted before the connection', async () => {
  const pool = closedAfterTest(await quietPool())
  const end = equip(await resolve({ host, port: 1 }))
  closedAfterTest({ close: () => closeEnd(end) })
  const { region } = await allocate(pool, end, 8)

  end.queuePair.postReceive({ id: 1, region })

  expect(thrownBy(() => end.queuePair.postSend({ id: 2, region }))).toEqual(verbsError('ENOTCONN', 'ibv_post_send'))
  expect(await failureOf(end.queuePair.bindWindow({ region }, {}))).toEqual(verbsError('ENOTCONN', 'ibv_post_send'))
})
