import { once } from 'node:events'
import { readFileSync } from 'node:fs'
import { setImmediate as nextTurn } from 'node:timers/promises'
import { Worker } from 'node:worker_threads'
import { devices } from 'rdma-rpc/verbs'
import { expect, test } from 'vitest'
import { failureOf } from '../support/observe.js'
import { runProgram } from '../support/program.js'
import { closedAfterTest, connected, thrownBy, verbsError } from './checks.fixture.js'
import {
  allocate,
  closeEnd,
  connectEnds,
  equip,
  kernelObjects,
  listen,
  nextEvent,
  quietPool,
  resolve,
} from './connections.fixture.js'

const BUSY_PROGRAM = new URL('busy-program.fixture.js', import.meta.url)

/** Twice, because what one round's finalizers let go of falls to the next. */
async function collectGarbage() {
  for (let round = 0; round < 2; round++) {
    await nextTurn()
    globalThis.gc()
    await nextTurn()
  }
}

const KINDS = ['window', 'queuePair', 'region', 'completions', 'domain', 'id', 'context', 'channel', 'pool']

test('objects close in any order under traffic, and leave nothing in the kernel', async () => {
  // librdmacm keeps a protection domain of its own after a process's first connection.
  Object.values(await connectEnds()).forEach(closeEnd)
  const before = kernelObjects()
  const rotations = KINDS.map((_, index) => [...KINDS.slice(index), ...KINDS.slice(0, index)])
  const peerPool = closedAfterTest(await quietPool())
  for (const order of [...rotations, ...rotations.map((rotation) => rotation.toReversed())]) {
    const { client, server } = await connectEnds()
    const pool = await quietPool()
    const { region } = await allocate(pool, server, 32_768, { localWrite: true, bindWindows: true })
    const peer = await allocate(peerPool, client, 32_768)
    const window = await server.queuePair.bindWindow({ region }, { remoteWrite: true })
    server.queuePair.postReceive({ id: 1, region })
    server.queuePair.postRead({ id: 2, region }, peer.region)
    client.queuePair.postWrite({ id: 3, region: peer.region }, window)
    const waits = Promise.allSettled([server.channel.next(), ...[1, 2, 3].map(() => server.completions.next())])
    const objects = { ...server, window, region, pool }

    for (const kind of [...order, ...order]) await objects[kind].close()

    expect((await waits).at(-1).reason, order.join()).toEqual(verbsError('EBADF', 'ibv_poll_cq'))
    closeEnd(client)
    peer.block.release()
  }
  expect(kernelObjects()).toBeLessThanOrEqual(before)
})

test('closing a queue pair keeps the completions that it had, and flushes the rest', async () => {
  const { client, server } = await connected()
  const [source, { region }] = [await client.memory(8), await server.memory(8)]
  for (const id of [1, 2, 3]) server.queuePair.postReceive({ id, region })
  client.queuePair.postSend({ id: 1, region: source.region })
  // The read is answered only after the send has completed at the server.
  client.queuePair.postRead({ id: 2, region: source.region }, region)
  await Promise.all([client.completions.next(), client.completions.next()])

  server.queuePair.close()

  expect(server.completions.poll().map(({ status }) => status)).toEqual(['SUCCESS', 'WR_FLUSH_ERR', 'WR_FLUSH_ERR'])
  expect(server.id.queuePair).toBeUndefined()
  expect(thrownBy(() => server.queuePair.postReceive({ id: 4, region }))).toEqual(verbsError('EBADF', 'ibv_post_recv'))
})

test.each(['region', 'domain', 'context'])('a released block is not reused until its %s closes', async (kind) => {
  const { client, server } = await connected({ parameters: { retryCount: 0 } })
  const pool = closedAfterTest(await quietPool(64))
  const [{ block, region }, source] = [await allocate(pool, server, 64), await client.memory(64)]
  source.bytes.fill(1)
  block.release()
  expect(pool.tryAlloc(64)).toBeUndefined()

  const closing = { ...server, region }[kind]
  closing.close()

  const reused = pool.tryAlloc(64).view(Uint8Array)
  client.queuePair.postWrite({ id: 1, region: source.region }, region)
  expect((await client.completions.next()).status).not.toBe('SUCCESS')
  expect(reused).toEqual(new Uint8Array(64))
})

// mlx5 writes a short message to its buffer when the completion is polled, whatever has become of the region.
test.each([
  ['its completion is polled', ({ completions }) => completions.next()],
  ['its queue pair closes', ({ queuePair }) => queuePair.close()],
])('the block of a request whose region has closed is not reused until %s', async (_, finish) => {
  const { client, server } = await connected()
  const pool = closedAfterTest(await quietPool(64))
  const [{ block, region }, source] = [await allocate(pool, server, 64), await client.memory(8)]
  server.queuePair.postReceive({ id: 1, region })
  client.queuePair.postSend({ id: 1, region: source.region })
  await client.completions.next()

  region.close()
  block.release()
  expect(pool.stats().usedBytes).toBe(64)

  await finish(server)
  expect(pool.stats().usedBytes).toBe(0)
})

test('the addresses of a request stay mapped when its pool closes', async () => {
  const { server } = await connected()
  const pool = await quietPool(2 ** 26)
  const region = await server.domain.register((await pool.alloc(2 ** 26)).subspan(2 ** 25, 64), { localWrite: true })
  server.queuePair.postReceive({ id: 1, region })

  await pool.close()

  const mappings = readFileSync('/proc/self/maps', 'utf8').matchAll(/^(\w+)-(\w+) (\S+)/gm)
  const mapping = [...mappings].find(
    ([, from, to]) => BigInt(`0x${from}`) <= region.addr && region.addr < BigInt(`0x${to}`),
  )
  expect(mapping?.[3]).toBe('rw-p')
})

test.each(['domain', 'pool'])('a registration fails if its %s closes meanwhile', async (kind) => {
  const pool = await quietPool()
  const domain = closedAfterTest(devices()[0].open()).createProtectionDomain()
  const registering = failureOf(domain.register(await pool.alloc(4096)))
  await { domain, pool }[kind].close()
  expect(await registering).toEqual(verbsError('EBADF', 'ibv_reg_mr', 'is closed'))
  await pool.close()
})

test('closing a pool closes the region of a block that was released before', async () => {
  const { server, pool } = await connected()
  const { block, region } = await server.memory(8)
  block.release()
  await pool.close()
  expect(thrownBy(() => server.queuePair.postReceive({ id: 1, region })).code).toBe('EBADF')
})

test('the collector frees a whole connection with its requests, and then the blocks', async () => {
  const pool = closedAfterTest(await quietPool())
  await collectGarbage()
  const before = kernelObjects()
  await (async () => {
    const { server } = await connectEnds()
    const { block, region } = await allocate(pool, server, 64, { localWrite: true, bindWindows: true })
    await server.queuePair.bindWindow({ region }, { remoteRead: true })
    server.queuePair.postReceive({ id: 1, region })
    block.release()
    expect(kernelObjects()).toBeGreaterThan(before)
  })()

  await expect.poll(() => collectGarbage().then(() => pool.stats().usedBytes)).toBe(0)
  await expect.poll(() => collectGarbage().then(kernelObjects)).toBeLessThanOrEqual(before)
})

test('the collector frees a region whose domain is still in use', async () => {
  const { server, pool } = await connected()
  await server.memory(64).then(({ block }) => block.release())
  await expect.poll(() => collectGarbage().then(() => pool.stats().usedBytes)).toBe(0)
  expect((await server.memory(64)).region.length).toBe(64)
})

test('a wait keeps alive the listener, queue pair and region that will end it', async () => {
  const pool = closedAfterTest(await quietPool())
  const block = await pool.alloc(8)
  const { address, request } = (({ address, channel }) => ({ address, request: channel.next() }))(listen())
  await collectGarbage()
  const client = equip(await resolve(address))
  closedAfterTest({ close: () => closeEnd(client) })
  client.id.connect()
  const { received } = await request.then(async ({ id }) => {
    const { queuePair, domain, completions } = equip(id)
    queuePair.postReceive({ id: 1, region: await domain.register(block, { localWrite: true }) })
    id.accept()
    return { received: completions.next() }
  })
  await nextEvent(client.channel, 'ESTABLISHED')
  const source = await allocate(pool, client, 8)
  source.bytes.fill(7)

  await collectGarbage()
  client.queuePair.postSend({ id: 2, region: source.region })

  expect((await received).status).toBe('SUCCESS')
  expect(block.view(Uint8Array)).toEqual(source.bytes)
})

test('a worker can be terminated in the middle of everything', async () => {
  const before = kernelObjects()
  const worker = new Worker(BUSY_PROGRAM, { execArgv: [] })
  await once(worker, 'message')
  expect(kernelObjects()).toBeGreaterThan(before)
  await worker.terminate()
  expect(kernelObjects()).toBeLessThanOrEqual(before)
})

test('open objects do not keep a process alive once nobody waits', async () => {
  expect(await runProgram(BUSY_PROGRAM)).toEqual({ code: 0, signal: null, stdout: 'SUCCESS\n', stderr: '' })
})
