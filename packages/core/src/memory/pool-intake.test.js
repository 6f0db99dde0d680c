import { performance } from 'node:perf_hooks'
import { beforeEach, expect, onTestFinished, test, vi } from 'vitest'
import { HeapMemory } from './heap-memory.js'
import { InputAccount } from './input-reserve.js'
import { BlockPool, intakeOf } from './pool.js'
import { IntakeRequest } from './pool-intake.js'

const KiB = 1024
let now
beforeEach(() => {
  now = 0
  const clock = vi.spyOn(performance, 'now').mockImplementation(() => now)
  return () => clock.mockRestore()
})

/** A pool of 64 KiB, in which sizes are given in KiB. */
function setUp() {
  const pool = new BlockPool(new HeapMemory(64 * KiB), { warn() {} })
  onTestFinished(() => pool.close())
  const intake = intakeOf(pool)
  function offer(size, account, sender) {
    const message = { block: undefined }
    const wanted = [{ byteLength: size * KiB, foreign: undefined }]
    const resolve = ([block]) => Object.assign(message, { block })
    intake.add(new IntakeRequest(wanted, sender, account, resolve, () => {}))
    return message
  }
  function wait(ms) {
    now += ms
    intake.serveResults()
    intake.serveInputs()
  }
  const input = (size, account = new InputAccount()) => offer(size, account, {})
  return { pool, wait, input, result: (size, sender) => offer(size, undefined, sender) }
}

const areIn = (...messages) => messages.map(({ block }) => block !== undefined)

test('a large input and small ones get in beside each other at once', () => {
  const { input } = setUp()
  expect(areIn(input(1), input(40), input(1))).toEqual([true, true, true])
})

test.each([
  [[20], 20],
  [[16], 40],
  [Array(32).fill(1), 1],
])('beside long-lived inputs of %j, one of %i gets in', (sizes, size) => {
  const { input, wait } = setUp()
  expect(areIn(...sizes.map((held) => input(held)))).not.toContain(false)
  const message = input(size)
  wait(1000)
  expect(areIn(message)).toEqual([true])
})

test('small inputs pass one that long-lived inputs keep out, for as long as that lasts', () => {
  const { input, wait } = setUp()
  const [stream, large] = [input(1), input(64)]
  for (let round = 0; round < 10; round++, wait(1000)) input(1).block.release()
  stream.block.release()
  expect(areIn(large)).toEqual([true])
})

test.each([10, 3000])('small inputs that are held for %i ms do not starve a large one', (holdMs) => {
  const { input, wait } = setUp()
  const small = [input(1)]
  const large = input(64)
  for (let step = 0; step < 100 && large.block === undefined; step++) {
    small.push(input(1))
    wait(holdMs / 4)
    for (const message of small) if (message.block !== undefined) message.since ??= now
    // A message is released only after a later one has had its chance, so the pool never empties by itself.
    for (const { block, since } of small) if (now - since >= holdMs) block.release()
  }
  expect(areIn(large)).toEqual([true])
})

test('a stream that collects its items passes the calls that wait for it', () => {
  const { input, wait } = setUp()
  const account = new InputAccount()
  const items = [input(30, account)]
  const other = input(30)
  items.push(input(30, account))
  wait(500)
  expect(areIn(...items, other)).toEqual([true, true, false])
})

test("a result that waits holds up its own connection's results only", () => {
  const { pool, result } = setUp()
  const [held, first, second] = [pool.tryAlloc(40 * KiB), {}, {}]
  const results = [result(30, first), result(1, first), result(1, second)]
  expect(areIn(...results)).toEqual([false, false, true])
  held.release()
  expect(areIn(...results)).toEqual([true, true, true])
})

test.each([[[10, 20, 10, 20, 20]], [[1, 32, 1, 32, 4]], [[30, 30, 7, 7, 7]], [Array(80).fill(1)]])(
  'slow handlers of %j that allocate as much as they got all finish',
  async (sizes) => {
    const { pool, input, wait } = setUp()
    const messages = sizes.map((size) => input(size))
    let finished = 0
    for (let round = 0; round < 100 && finished < sizes.length; round++) {
      for (let tick = 0; tick < 10; tick++) wait(500)
      const starting = messages.filter((message) => message.block !== undefined && !message.hasStarted)
      for (const message of starting.sort((a, b) => b.block.byteLength - a.block.byteLength)) {
        message.hasStarted = true
        pool.alloc(message.block.byteLength).then((output) => {
          for (const block of [output, message.block]) block.release()
          finished++
        })
      }
      await new Promise(setImmediate)
    }
    expect(finished).toBe(sizes.length)
  },
)
