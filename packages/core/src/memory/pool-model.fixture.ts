import { setImmediate as nextTurn } from 'node:timers/promises'
import fc from 'fast-check'
import { expect, test } from 'vitest'

const poolBytes = 1024
const step = fc.record({
  action: fc.constantFrom('alloc', 'alloc', 'tryAlloc', 'cancel', 'release', 'release', 'hold', 'endHold'),
  number: fc.oneof(fc.integer({ min: 1, max: 200 }), fc.integer({ min: 1, max: poolBytes })),
})

/** Drives a pool at random. Each block is filled with a mark of its own, which must last while anything reaches it. */
class Driver {
  readonly blocks = []
  readonly holds = []
  readonly waits = new Set<AbortController>()

  constructor(
    private readonly pool,
    private readonly holdSpan,
  ) {}

  alloc(bytes: number): void {
    const wait = new AbortController()
    this.waits.add(wait)
    this.pool
      .alloc(bytes, { signal: wait.signal })
      .then(
        (block) => this.adopt(block),
        () => {},
      )
      .finally(() => this.waits.delete(wait))
  }

  tryAlloc(bytes: number): void {
    const block = this.pool.tryAlloc(bytes)
    if (block !== undefined) this.adopt(block)
  }

  cancel(choice: number): void {
    pick([...this.waits], choice)?.abort()
  }

  release(choice: number): void {
    const entry = pick(this.blocks, choice)
    entry?.block.release()
    if (entry) entry.released = true
  }

  hold(choice: number): void {
    const entry = pick(this.live(), choice)
    if (entry) this.holds.push({ entry, hold: this.holdSpan(entry.block, 'The span') })
  }

  endHold(choice: number): void {
    this.holds.splice(choice % this.holds.length, 1)[0]?.hold.end()
  }

  live() {
    return this.blocks.filter(({ released }) => !released)
  }

  check(): void {
    const intact = (bytes, { block, mark }) => Buffer.alloc(block.byteLength, mark).equals(bytes)
    expect(this.blocks.every(({ startedZeroed }) => startedZeroed)).toBe(true)
    expect(this.blocks.every((entry) => (entry.released ? !entry.view.length : intact(entry.view, entry)))).toBe(true)
    expect(this.holds.every(({ hold, entry }) => intact(hold.extent.bytes(), entry))).toBe(true)
    const taken = new Set([...this.live(), ...this.holds.map(({ entry }) => entry)])
    const usedBytes = [...taken].reduce((sum, { block }) => sum + Math.ceil(block.byteLength / 64) * 64, 0)
    expect(this.pool.stats().usedBytes).toBe(usedBytes)
    if (usedBytes === 0) expect(this.waits.size).toBe(0)
  }

  private adopt(block): void {
    const view = block.view(Uint8Array)
    const mark = this.blocks.length + 1
    this.blocks.push({ block, view, mark, startedZeroed: view.every((byte) => byte === 0) })
    view.fill(mark)
  }
}

const pick = (items, choice: number) => items[choice % items.length]

export function testPoolModel(name: string, createPool, holdSpan, scale: number): void {
  test(`no order of operations on ${name} shares or loses a byte, or strands a waiter`, { timeout: 0 }, async () => {
    const property = fc.asyncProperty(fc.array(step, { maxLength: 40, size: 'max' }), async (steps) => {
      const pool = createPool(poolBytes, console)
      const driver = new Driver(pool, holdSpan)
      for (const { action, number } of steps) {
        driver[action](number)
        await nextTurn()
        driver.check()
      }
      const closing = pool.close()
      for (const entry of driver.blocks) entry.released = true
      await nextTurn()
      driver.check()
      for (const { hold } of driver.holds) hold.end()
      await closing
      expect([pool.stats().usedBytes, driver.waits.size]).toEqual([0, 0])
    })
    await fc.assert(property, { seed: 7, numRuns: 150 * scale })
  })
}
