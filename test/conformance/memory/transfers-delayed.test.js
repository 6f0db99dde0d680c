// A pool of one block, and a peer in another process that is late with its transfer.
import { readFileSync } from 'node:fs'
import { expect, test } from 'vitest'
import { dial, link, sameBytes, scaled, startServer } from '../../support/index.js'
import { Filler } from './filler.fixture.js'
import { bytesOf, failure, inEachGrantMode, MiB, openPool } from './pair.fixture.js'

const fixture = new URL('./filler.fixture.js', import.meta.url)
const bytes = scaled(16 * MiB, 4 * MiB)
const zeros = new Uint8Array(bytes)

async function setUp(options, ownProcess, revokeTimeoutMs = 600_000) {
  const { pool } = await openPool(bytes)
  const server = await startServer(fixture, { options, args: [bytes], ownProcess })
  const connection = await dial(server.address, { ...options, reconnect: false, keepalive: false, revokeTimeoutMs })
  return { pool, block: await pool.alloc(bytes), server, connection, client: connection.client(Filler) }
}

/** Resolves, once the handler runs, to a function that cancels the call. */
async function startFill({ block, server, connection, client }, delay) {
  const controller = new AbortController()
  const call = client.fill({ into: await connection.grant(block, 'w'), delay }, { signal: controller.signal })
  const outcome = call.catch((error) => error.code)
  await server.arrived()
  return () => {
    controller.abort()
    return outcome
  }
}

async function freeze(server) {
  await server.freezeThenOpen()
  await expect.poll(() => readFileSync(`/proc/${server.process.pid}/stat`, 'latin1')).toMatch(/\) T /)
}

inEachGrantMode((options) => {
  test('a write that starts after its call was cancelled and its block reused is refused', async () => {
    const scene = await setUp(options)
    const { pool, block, server, client } = scene
    const bystander = client.wait()
    const cancel = await startFill(scene, true)
    expect(await cancel()).toBe('CANCELLED')
    block.release()
    const next = await pool.alloc(bytes)
    await server.open()
    expect([await server.filled(), await bystander]).toEqual(['FAILED_PRECONDITION', 'opened'])
    expect(sameBytes(bytesOf(next), zeros)).toBe(true)
  })

  test('a write that is under way when its call is cancelled ends before the block is reused', async () => {
    const scene = await setUp(options)
    const { pool, block, server, client } = scene
    const bystander = client.wait()
    await (await startFill(scene, false))()
    block.release()
    const next = await pool.alloc(bytes)
    await server.filled()
    await server.open()
    expect(await bystander).toBe('opened')
    expect(sameBytes(bytesOf(next), zeros)).toBe(true)
  })

  test('a peer that was frozen, and writes before it hears of the revocation, misses the next block', async () => {
    const scene = await setUp(options, true)
    const { pool, block, server, client } = scene
    const bystander = client.wait()
    const cancel = await startFill(scene, true)
    await freeze(server)
    expect(await cancel()).toBe('CANCELLED')
    block.release()
    await expect(pool.alloc(bytes, { timeoutMs: 50 })).rejects.toEqual(failure('DEADLINE_EXCEEDED'))
    server.process.signal('SIGCONT')
    const next = await pool.alloc(bytes)
    await server.filled()
    expect([await bystander, await client.echo('alive')]).toEqual(['opened', 'alive'])
    expect(sameBytes(bytesOf(next), zeros)).toBe(true)
  })

  test('a peer that stays frozen loses its grant by force, or over shared memory at its death', async () => {
    const scene = await setUp(options, true, 20)
    const { pool, block, server } = scene
    const cancel = await startFill(scene, true)
    await freeze(server)
    await cancel()
    block.release()
    await expect.poll(() => scene.connection.logs).toMatchObject([{ message: expect.stringContaining('revocation') }])
    if (link === 'shm') {
      await scene.connection.close({ graceMs: 0 })
      expect(pool.tryAlloc(bytes)).toBeUndefined()
      await server.process.kill()
    }
    const next = await pool.alloc(bytes)
    if (link !== 'shm') {
      server.process.signal('SIGCONT')
      expect(await server.filled()).not.toBe('written')
    }
    expect(sameBytes(bytesOf(next), zeros)).toBe(true)
  })
})

// Only over TCP does a read need its owner's event loop, so only there can a frozen owner delay one.
if (link === 'tcp') {
  test('a read that timed out keeps its block until the late bytes have come', async () => {
    const { pool, block, server, connection, client } = await setUp({}, true)
    const region = await client.lend('r')
    await freeze(server)
    await expect(connection.read(region, block, { timeoutMs: 20 })).rejects.toEqual(failure('DEADLINE_EXCEEDED'))
    block.release()
    expect(pool.tryAlloc(bytes)).toBeUndefined()
    server.process.signal('SIGCONT')
    const next = await pool.alloc(bytes)
    expect(await client.echo('alive')).toBe('alive')
    expect(sameBytes(bytesOf(next), zeros)).toBe(true)
  })
}
