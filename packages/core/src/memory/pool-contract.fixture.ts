import { setImmediate as nextTurn } from 'node:timers/promises'
import { describe, expect, onTestFinished, test, vi } from 'vitest'

export const failure = (code: string, text: string) =>
  expect.objectContaining({ code, message: expect.stringContaining(text) })

/** Collects garbage until the condition holds. */
export const afterCollection = (condition: () => boolean) =>
  expect
    .poll(() => {
      globalThis.gc()
      return condition()
    })
    .toBe(true)

/** What a pool promises with any backing. `holdSpan` must come from the same build of core as the pool. */
export function describePoolContract(name: string, createPool, holdSpan): void {
  function open(bytes: number) {
    const logger = { warn: vi.fn() }
    const pool = createPool(bytes, logger)
    onTestFinished(() => pool.close())
    return { pool, logger }
  }

  describe(`blocks of ${name}`, () => {
    test('have a buffer of their own, and start zeroed also when reused', async () => {
      const { pool } = open(1000)
      for (const bytes of [100, 1000, 1000]) {
        const block = await pool.alloc(bytes)
        const view = block.view(Uint8Array)
        expect(view).toEqual(new Uint8Array(bytes))
        expect(view.buffer.byteLength).toBe(bytes)
        expect(block.subspan(8).view(Buffer).buffer).toBe(view.buffer)
        view.fill(0xff)
        block.release()
      }
      expect(pool.tryAlloc(1000).view(Uint8Array)).toEqual(new Uint8Array(1000))
      expect(pool.stats()).toEqual({ bytes: 1000, usedBytes: 1000, peakBytes: 1000, waits: 0 })
    })

    test('share their bytes with subspans and extents', async () => {
      const block = await open(256).pool.alloc(64)
      const span = block.subspan(8, 32).subspan(8, 8)
      span.view(Uint32Array).fill(0x01010101)
      expect(block.view(Uint8Array).join('')).toBe(`${'0'.repeat(16)}${'1'.repeat(8)}${'0'.repeat(40)}`)
      const hold = holdSpan(span, 'The span')
      expect(hold.extent).toMatchObject({ offset: 16, byteLength: 8 })
      expect([...hold.extent.slice(6, 2).bytes()]).toEqual([1, 1])
      expect(() => hold.extent.slice(6, 3)).toThrow(failure('OUT_OF_RANGE', 'span of 8 bytes'))
      hold.end()
      expect(block.subspan(64).view(Uint8Array)).toHaveLength(0)
    })

    test('refuse bad views, subspans and sizes', async () => {
      const { pool } = open(1024)
      const block = await pool.alloc(64)
      expect(() => block.subspan(4, 8).view(Float64Array)).toThrow(failure('INVALID_ARGUMENT', 'multiples of 8'))
      expect(() => block.subspan(0, 6).view(Uint32Array)).toThrow(failure('INVALID_ARGUMENT', 'multiples of 4'))
      for (const kind of [DataView, undefined, 'u8']) {
        expect(() => block.view(kind)).toThrow(failure('INVALID_ARGUMENT', 'typed array class'))
      }
      for (const range of [[65], [60, 5], [-1], [0, -1]])
        expect(() => block.subspan(...range)).toThrow(failure('OUT_OF_RANGE', '64'))
      for (const range of [[0.5], [0, Number.NaN], ['1']]) {
        expect(() => block.subspan(...range)).toThrow(failure('INVALID_ARGUMENT', 'whole number'))
      }
      for (const bytes of [0, -1, 1.5, Number.NaN, Infinity, '8', 8n, undefined]) {
        await expect(pool.alloc(bytes)).rejects.toEqual(failure('INVALID_ARGUMENT', 'size of a block'))
      }
      await expect(pool.alloc(1025)).rejects.toEqual(failure('RESOURCE_EXHAUSTED', 'whole pool has 1 KiB'))
      expect(() => pool.tryAlloc(1025)).toThrow(failure('RESOURCE_EXHAUSTED', 'larger pool'))
      for (const other of [null, 5, new Uint8Array(8), Object.create(block)]) {
        expect(() => holdSpan(other, 'The target')).toThrow(failure('INVALID_ARGUMENT', 'The target must be a block'))
      }
    })

    test('are emptied by release, which is safe to repeat', async () => {
      const { pool } = open(64)
      const block = await pool.alloc(64)
      const span = block.subspan(8)
      const view = span.view(Uint8Array)
      block[Symbol.dispose]()
      expect(view).toHaveLength(0)
      const next = await pool.alloc(64)
      block.release()
      expect(pool.stats().usedBytes).toBe(next.byteLength)
      for (const use of [() => span.view(Uint8Array), () => block.subspan(0), () => holdSpan(span, 'The span')]) {
        expect(use).toThrow(failure('FAILED_PRECONDITION', 'was released'))
      }
    })

    test('keep their bytes and their place while held', async () => {
      const { pool } = open(64)
      const block = await pool.alloc(64)
      block.view(Uint8Array).fill(7)
      const onRelease = vi.fn()
      const [first, second, ended] = [1, 2, 3].map(() => holdSpan(block, 'The span', onRelease))
      ended.end()
      block.release()
      block.release()
      expect(onRelease).toHaveBeenCalledTimes(2)
      first.end()
      first.end()
      expect(pool.tryAlloc(1)).toBeUndefined()
      expect(second.extent.bytes()).toEqual(new Uint8Array(64).fill(7))
      second.end()
      expect(pool.tryAlloc(64)).toBeDefined()
    })

    test('say so when their buffer was moved away, which then reaches no later block', async () => {
      const { pool } = open(128)
      const block = await pool.alloc(64)
      const moved = await moveBuffer(block.view(Uint8Array))
      expect(() => block.view(Uint8Array)).toThrow(failure('FAILED_PRECONDITION', 'transferred or detached'))
      block.release()
      const next = await pool.alloc(64)
      moved.fill(9)
      expect(next.view(Uint8Array)).toEqual(new Uint8Array(64))
    })

    test('are reclaimed with a warning when forgotten, but not under a view, subspan or hold', async () => {
      const { pool, logger } = open(448)
      const view = pool.tryAlloc(64).view(Uint8Array)
      const span = pool.tryAlloc(64).subspan(1)
      const hold = holdSpan(pool.tryAlloc(64), 'The span')
      pool.tryAlloc(64).release()
      pool.tryAlloc(128)
      pool.tryAlloc(128).view(Uint8Array)
      await afterCollection(() => pool.stats().usedBytes === 192)
      const warning = [{ bytes: 128 }, expect.stringContaining('without release()')]
      expect(logger.warn.mock.calls).toEqual([warning, warning])
      expect([view, span.view(Uint8Array), hold.extent.bytes()].map(({ length }) => length)).toEqual([64, 63, 64])
      hold.end()
    })
  })

  describe(`a pool of ${name}`, () => {
    test('serves waiters in order, and lets nobody jump the queue', async () => {
      const { pool } = open(256)
      const [first, second] = [pool.tryAlloc(128), pool.tryAlloc(64)]
      const served = []
      const waiters = [256, 64].map(async (bytes) => {
        const block = await pool.alloc(bytes)
        served.push(bytes)
        block.release()
      })
      expect(pool.tryAlloc(64)).toBeUndefined()
      first.release()
      await nextTurn()
      expect(served).toEqual([])
      second.release()
      await Promise.all(waiters)
      expect(served).toEqual([256, 64])
      expect(pool.stats()).toMatchObject({ usedBytes: 0, peakBytes: 256, waits: 2 })
    })

    test('ends a wait on a timeout, signal or parent, and then serves the next', async () => {
      const { pool } = open(128)
      const kept = pool.tryAlloc(64)
      const controller = new AbortController()
      const { signal } = controller
      const waits = [{ timeoutMs: 1 }, { signal }, { parent: { signal, remainingMs: Infinity } }].map((options) =>
        pool.alloc(128, options).catch((error) => error.code),
      )
      const small = pool.alloc(64)
      await waits[0]
      controller.abort()
      expect(await Promise.all(waits)).toEqual(['DEADLINE_EXCEEDED', 'CANCELLED', 'CANCELLED'])
      for (const block of [await small, kept]) block.release()
      await expect(pool.alloc(64, { signal })).rejects.toMatchObject({ code: 'CANCELLED' })
      expect(pool.stats().usedBytes).toBe(0)
    })

    test('closes by failing waiters, emptying views, and waiting for holds', async () => {
      const { pool } = open(64)
      const block = await pool.alloc(64)
      const view = block.view(Uint8Array).fill(3)
      const events = []
      const hold = holdSpan(block, 'The span', () => events.push('released'))
      hold.extent.slab.onClose(() => events.push('slab closed'))
      hold.extent.slab.onClose(() => events.push('removed'))()
      const waiter = pool.alloc(1)
      const closing = pool.close().then(() => events.push('closed'))
      const closed = failure('FAILED_PRECONDITION', 'closed')
      for (const refused of [waiter, pool.alloc(1), pool.register()]) await expect(refused).rejects.toEqual(closed)
      expect(() => block.view(Uint8Array)).toThrow(closed)
      await nextTurn()
      expect([view.length, hold.extent.bytes()[63], events]).toEqual([0, 3, ['released']])
      hold.end()
      await Promise.all([closing, pool[Symbol.asyncDispose]()])
      block.release()
      expect(events).toEqual(['released', 'slab closed', 'closed'])
    })
  })
}

/** Moves a view's memory to a new ArrayBuffer, as `transfer()` does on newer Node: a byte stream takes it that way. */
export async function moveBuffer(view: Uint8Array): Promise<Uint8Array> {
  const stream = new ReadableStream({ type: 'bytes', start: (controller) => controller.enqueue(view) })
  return (await stream.getReader().read()).value
}
