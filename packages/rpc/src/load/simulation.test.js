// The dispatcher against a simulated clock, so that what it achieves under load does not depend on the machine.
import { performance } from 'node:perf_hooks'
import { setImmediate as nextTurn } from 'node:timers/promises'
import { afterEach, beforeEach, describe, expect, test } from 'vitest'
import { CallQueue } from './call-queue.js'
import { MethodCost } from './cost-meter.js'
import { Dispatcher } from './dispatcher.js'
import { HandlerBacklog } from './handler-backlog.js'

let now
const realNow = performance.now
beforeEach(() => {
  now = 1
  performance.now = () => now
})
afterEach(() => {
  performance.now = realNow
})

function random(seed = 1) {
  let state = seed
  return () => {
    state = (Math.imul(state, 1664525) + 1013904223) >>> 0
    return (state + 0.5) / 2 ** 32
  }
}

/**
 * Offers `perMs` calls a millisecond for `durationMs`. A handler takes `computeMs()` of the clock, and then waits until
 * the time that `finishAt()` gives. With `stops` it gives up at its deadline.
 */
async function simulate({ perMs, durationMs = 3000, timeoutMs = 100, connections = 1, sheds = true, ...handler }) {
  const { computeMs = () => 0, finishAt, stops = false, pauses = [] } = handler
  const dispatcher = new Dispatcher(sheds, { connectionCount: connections })
  const method = { cost: new MethodCost(), backlog: new HandlerBacklog() }
  const queues = Array.from({ length: connections }, () => new CallQueue(dispatcher))
  const tally = { offered: 0, inTime: 0, late: 0, shed: 0, shedAtOnce: 0 }
  let waiting = []
  const finish = (sentAt) => tally[now - sentAt <= timeoutMs ? 'inTime' : 'late']++

  function arrive(sentAt) {
    const arrivalTime = now
    const call = {
      method,
      timeoutMs,
      deadline: arrivalTime + timeoutMs,
      heldBytes: 100,
      waitIn() {},
      expire: () => tally.late++,
      shed() {
        tally.shed++
        if (now === arrivalTime) tally.shedAtOnce++
      },
      start() {
        now += computeMs()
        if (finishAt === undefined) return finish(sentAt)
        const doneAt = finishAt(call)
        const isCut = stops && doneAt > call.deadline
        waiting.push({ at: isCut ? call.deadline + 1 : doneAt, isCut, sentAt, call, start: method.backlog.enter(now) })
      },
    }
    dispatcher.dispatch(call, queues[tally.offered++ % connections], { arrivalTime })
  }

  while (now < durationMs || dispatcher.queuedCalls + waiting.length > 0) {
    const before = now
    while (tally.offered < perMs * Math.min(before, durationMs)) arrive(tally.offered / perMs)
    await nextTurn()
    if (now === before) now += 1
    if (now >= pauses[0]?.at) now += pauses.shift().ms
    for (const { start, call, isCut, sentAt } of waiting.filter(({ at }) => at <= now).sort((a, b) => a.at - b.at)) {
      method.backlog.leave(start, call, isCut)
      finish(sentAt)
    }
    waiting = waiting.filter(({ at }) => at > now)
  }
  return { ...tally, idleAfterMs: now - durationMs }
}

function cycle(values) {
  let index = 0
  return () => values[index++ % values.length]
}

/** A pool that serves first come, first served. With `stops`, a waiter leaves it at its deadline. */
function pool(slots, holdMs, stops) {
  const freeAt = new Array(slots).fill(0)
  return ({ deadline }) => {
    const slot = freeAt.indexOf(Math.min(...freeAt))
    const startAt = Math.max(freeAt[slot], now)
    const doneAt = startAt + holdMs()
    if (!stops || startAt < deadline) freeAt[slot] = stops ? Math.min(doneAt, deadline) : doneAt
    return doneAt
  }
}

describe.each([1.2, 2, 5, 10])('at %i times a capacity of one call a millisecond', (perMs) => {
  const varying = (meanMs) => {
    const next = random()
    return () => -meanMs * Math.log(next())
  }
  test.each([
    ['compute', () => ({ computeMs: () => 1 })],
    ['compute, for 100 connections', () => ({ computeMs: () => 1, connections: 100 })],
    ['compute for varying times', () => ({ computeMs: varying(1) })],
    ['compute for 20 ms now and then', () => ({ computeMs: cycle([20, ...Array(19).fill(0)]) })],
    ['compute for a quarter of their time', () => ({ computeMs: () => 1, timeoutMs: 4 })],
    ['hold a pool for a third of their time', () => ({ finishAt: pool(33, () => 33, true), stops: true })],
    ['hold a large pool for varying times', () => ({ finishAt: pool(20, varying(20), true), stops: true })],
    ['hold a small pool for varying times', () => ({ finishAt: pool(2, varying(2), false) })],
    ['await a pool', () => ({ finishAt: pool(10, () => 10, false) })],
    ['await a pool until their deadline', () => ({ finishAt: pool(10, () => 10, true), stops: true })],
    ['hold a pool for varying times', () => ({ finishAt: pool(10, varying(10), false) })],
    ['hold it so, until their deadline', () => ({ finishAt: pool(10, varying(10), true), stops: true })],
  ])('handlers that %s keep most of it, and the server is idle soon afterwards', async (_, handler) => {
    const { inTime, idleAfterMs } = await simulate({ perMs, ...handler() })
    expect(inTime).toBeGreaterThan(0.85 * 3000)
    expect(idleAfterMs).toBeLessThan(300)
  })
})

test('most calls that are shed are refused as they arrive', async () => {
  const { shed, shedAtOnce } = await simulate({ perMs: 10, durationMs: 1000, computeMs: () => 1 })
  expect(shedAtOnce).toBeGreaterThan(0.85 * shed)
})

test('without shedding, overload leaves hardly a call in time', async () => {
  const { inTime, shed } = await simulate({ perMs: 2, durationMs: 2000, computeMs: () => 1, sheds: false })
  expect(shed).toBe(0)
  expect(inTime).toBeLessThan(300)
})

describe('nothing is shed', () => {
  const next = random(7)
  test.each([
    ['below capacity', { perMs: 0.8, computeMs: () => 1 }],
    ['below the capacity of a pool', { perMs: 0.8, finishAt: pool(10, () => 10, false) }],
    ['from a burst with generous deadlines', { perMs: 100, durationMs: 10, timeoutMs: 1500, computeMs: () => 1 }],
    ['without deadlines', { perMs: 10, durationMs: 200, timeoutMs: Infinity, computeMs: () => 1 }],
    ['from long polls that end just in time', { perMs: 5, finishAt: () => now + 95 }],
    ['from long polls that mostly time out', { perMs: 5, finishAt: () => now + 400 * next(), stops: true }],
    ['from long polls that end together', { perMs: 5, finishAt: () => 90 * Math.ceil(now / 90) }],
    ['when quick polls turn into long ones', { perMs: 5, finishAt: () => now + (now < 1000 ? 2 : 95) }],
    ...[0.02, 0.05, 0.1, 0.3].map((perMs) => [
      `from ${1000 * perMs} long polls a second`,
      { perMs, durationMs: 30_000, finishAt: () => now + 150 * next(), stops: true },
    ]),
    ['when a service doubles its time', { perMs: 5, finishAt: () => now + (now < 1000 ? 45 : 90) }],
    ...[50, 200, 450, 2000].flatMap((ms) => {
      const paused = () => ({ timeoutMs: 500, pauses: [500, 1100, 1700, 2500].map((at) => ({ at, ms })) })
      return [
        [`after pauses of ${ms} ms, from calls that wait`, { perMs: 0.5, finishAt: () => now + 60, ...paused() }],
        [`after pauses of ${ms} ms, from slow calls`, { perMs: 0.5, finishAt: () => now + 300, ...paused() }],
        [`after pauses of ${ms} ms, from calls that compute`, { perMs: 1, computeMs: () => 0.1, ...paused() }],
      ]
    }),
    [
      'after a few costly calls',
      { perMs: 1, timeoutMs: 500, computeMs: cycle([...Array(5).fill(90), ...Array(1000).fill(0.05)]) },
    ],
    ['when a lone call takes longer than its deadline', { perMs: 0.005, computeMs: () => 150 }],
  ])('%s', async (_, load) => {
    expect(await simulate(load)).toMatchObject({ shed: 0 })
  })
})
