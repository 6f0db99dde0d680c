import { execFileSync } from 'node:child_process'
import { once } from 'node:events'
import { closeSync, fstatSync, mkdtempSync, openSync, read, readFileSync, rmSync, writeSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { setImmediate as nextTurn } from 'node:timers/promises'
import { Worker } from 'node:worker_threads'
import { BlockPool, holdSpan } from '@rdma-rpc/core'
import { describe, expect, onTestFinished, test } from 'vitest'
import { afterCollection, describePoolContract, moveBuffer } from '../../../core/src/memory/pool-contract.fixture.js'
import { testPoolModel } from '../../../core/src/memory/pool-model.fixture.js'
import { createPoolSlab } from './pool-slab.js'

const MiB = 2 ** 20

const createPool = (bytes, logger) => new BlockPool(createPoolSlab(bytes), logger)
describePoolContract('a memfd slab', createPool, holdSpan)
testPoolModel('a memfd slab', createPool, holdSpan, Number(process.env.RDMA_RPC_FUZZ_SCALE ?? 1))

function open(bytes) {
  const slab = createPoolSlab(bytes)
  const pool = new BlockPool(slab, console)
  onTestFinished(() => pool.close())
  return { pool, slab }
}

async function usedPool(bytes) {
  const { pool } = open(bytes)
  const block = await pool.alloc(bytes)
  block.view(Uint8Array).fill(1)
  block.release()
  return pool
}

describe('zeroing', () => {
  test('does not touch memory that was never used', async () => {
    const { pool, slab } = open(1024 * MiB)
    const block = await pool.alloc(1024 * MiB)
    expect([block.byteLength, fstatSync(slab.fd).blocks]).toEqual([1024 * MiB, 0])
  })

  test('is left out on request', async () => {
    const pool = await usedPool(64)
    expect((await pool.alloc(64, { zero: false })).view(Uint8Array)[63]).toBe(1)
  })

  test('lets the event loop run while it clears a large block', async () => {
    const pool = await usedPool(16 * MiB + 1)
    const allocating = pool.alloc(16 * MiB + 1)
    let turns = 0
    while ((await Promise.race([allocating, nextTurn()])) === undefined) turns++
    expect(turns).toBeGreaterThanOrEqual(16)
    expect((await allocating).view(Buffer).includes(1)).toBe(false)
  })

  test('stops when the allocation is cancelled or the pool closed', async () => {
    const pool = await usedPool(16 * MiB)
    const controller = new AbortController()
    const cancelled = pool.alloc(16 * MiB, { signal: controller.signal })
    controller.abort()
    await expect(cancelled).rejects.toMatchObject({ code: 'CANCELLED' })
    await expect.poll(() => pool.stats().usedBytes).toBe(0)
    const [outcome] = await Promise.allSettled([pool.alloc(16 * MiB), pool.close()])
    expect(outcome.reason).toMatchObject({ code: 'FAILED_PRECONDITION' })
  })
})

// The kernel answers EFAULT where work of Node's own, such as randomFill, would crash.
describe('closing', () => {
  test('frees a large pool off the event loop, and resolves once it is gone', async () => {
    const { pool, slab } = open(16 * MiB)
    const mapping = new RegExp(` ${fstatSync(slab.fd).ino} .*memfd:rdma-rpc`)
    const view = slab.bytes().fill(1)
    let isClosed = false
    const closing = pool.close().then(() => (isClosed = true))
    for (let microtasks = 0; microtasks < 100; microtasks++) await undefined
    expect(isClosed).toBe(false)
    await closing
    expect(readFileSync('/proc/self/maps', 'utf8')).not.toMatch(mapping)
    expect(view.includes(1)).toBe(false)
  })

  test('lets the event loop run while it releases many blocks', async () => {
    const { pool } = open(MiB)
    const views = Array.from({ length: 10_000 }, () => pool.tryAlloc(64).view(Uint8Array))
    const closing = pool.close()
    await nextTurn()
    expect([views[0].length, views.at(-1).length]).toEqual([0, 64])
    await closing
    expect(views.at(-1).length).toBe(0)
  })

  test('waits for what a link has to undo', async () => {
    const { pool, slab } = open(MiB)
    const view = slab.bytes().fill(1)
    const seen = []
    slab.onClose(() => nextTurn().then(() => void seen.push(view[0])))
    await pool.close()
    expect([...seen, view[0]]).toEqual([1, 0])
  })
})

test('a view that Node.js is still filling stays mapped after its pool has closed', async () => {
  const folder = mkdtempSync(`${tmpdir()}/rdma-rpc-`)
  onTestFinished(() => rmSync(folder, { recursive: true }))
  execFileSync('mkfifo', [`${folder}/pipe`])
  const pipe = openSync(`${folder}/pipe`, 'r+')
  onTestFinished(() => closeSync(pipe))
  const { pool } = open(64 * MiB)
  const view = (await pool.alloc(64 * MiB)).subspan(MiB, 4).view(Uint8Array)
  const reading = new Promise((resolve) => read(pipe, view, 0, 4, null, (error, count) => resolve(error ?? count)))

  await pool.close()
  for (let turn = 0; turn < 3; turn++) await nextTurn()
  writeSync(pipe, 'late')

  expect(await reading).toBe(4)
})

describe('a buffer that has escaped', () => {
  test('keeps its block until it is collected', async () => {
    const { pool } = open(64)
    const block = await pool.alloc(64)
    const kept = [await moveBuffer(block.view(Uint8Array))]
    block.release()
    const waiting = pool.alloc(64)
    gc()
    await nextTurn()
    kept[0].fill(9)
    expect(await Promise.race([waiting, nextTurn('waiting')])).toBe('waiting')
    kept.pop()
    let next: Uint8Array | undefined
    waiting.then((served) => {
      next = served.view(Uint8Array)
    })
    await afterCollection(() => next !== undefined)
    expect(next).toEqual(new Uint8Array(64))
  })

  test('outlives its pool as private memory', async () => {
    const { pool } = open(MiB)
    const moved = await moveBuffer((await pool.alloc(MiB)).view(Uint8Array).fill(1))
    await pool.close()
    gc()
    await nextTurn()
    expect([moved.includes(1), moved.fill(2)[MiB - 1]]).toEqual([false, 2])
  })

  test.each(['returns', 'closes', 'exits', 'spins'])('outlives a worker that %s', async (ending) => {
    const worker = new Worker(new URL('./escaping-worker.fixture.js', import.meta.url), { workerData: ending })
    const exited = once(worker, 'exit')
    const [moved] = await once(worker, 'message')
    if (ending === 'spins') await worker.terminate()
    await exited
    // Zeros show that this is the worker's mapping, replaced, and no copy of it.
    expect([moved.includes(1), moved.fill(2)[MiB - 1]]).toEqual([false, 2])
  })
})
