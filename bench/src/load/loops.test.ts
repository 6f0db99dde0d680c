import { performance } from 'node:perf_hooks'
import { afterEach, beforeEach, expect, test, vi } from 'vitest'
import { besideLoop, closedLoop, openLoop, pipelinedLoop } from './loops.js'

let now = 0
beforeEach(() => {
  now = 0
  vi.spyOn(performance, 'now').mockImplementation(() => now)
})
afterEach(() => vi.restoreAllMocks())

function taking(msOf, isRight = (reply, sequence) => reply === sequence) {
  return {
    async start(sequence) {
      now += msOf(sequence)
      return sequence
    },
    isRight,
  }
}

const everyMs = (durationMs) => ({
  perSecond: 1000,
  durationMs: () => durationMs,
  wake: (tick) =>
    setImmediate(() => {
      now++
      tick()
    }),
})

test('the closed loop times each call', async () => {
  const { latenciesMs, ...totals } = await closedLoop(
    taking((sequence) => sequence + 1),
    5,
  )
  expect([...latenciesMs]).toEqual([1, 2, 3])
  expect(totals).toEqual({ operations: 3, elapsedMs: 6 })
})

test('the pipelined loop fills its lanes, and counts only finished calls', async () => {
  let [inFlight, peak, finished] = [0, 0, 0]
  const workload = {
    async start() {
      peak = Math.max(peak, ++inFlight)
      await new Promise(setImmediate)
      inFlight--
      finished++
      now++
    },
    isRight: () => true,
  }
  const timing = await pipelinedLoop(Array(8).fill(workload), 100)
  expect([peak, inFlight, timing.operations, timing.elapsedMs]).toEqual([8, 0, finished, finished])
})

test('the open loop charges a stall to every call that fell due during it', async () => {
  const { latenciesMs } = await openLoop(
    taking((sequence) => (sequence === 1 ? 4 : 0)),
    everyMs(7),
  )
  expect([...latenciesMs]).toEqual([0, 4, 4, 3, 2, 1, 0, 0])
})

test('a transfer that blocks the thread shows in the calls beside it', async () => {
  const { elapsedMs, latenciesMs } = await besideLoop(
    taking(() => 3),
    taking(() => 0),
    1000,
  )
  expect(elapsedMs).toBe(3)
  expect([...latenciesMs]).toEqual([3, 2, 1, 0])
})

test.each([
  ['closed', (workload) => closedLoop(workload, 50)],
  ['pipelined', (workload) => pipelinedLoop([workload, workload], 50)],
  ['open', (workload) => openLoop(workload, everyMs(50))],
])('one wrong reply fails the %s loop', async (_, loop) => {
  await expect(
    loop(
      taking(
        () => 1,
        (reply) => reply !== 5,
      ),
    ),
  ).rejects.toThrow('The reply to call 5 is wrong')
})
