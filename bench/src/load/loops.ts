// The timed loops. Each reads the clock at most once a call and stores a plain number: histograms are built afterwards.
import { performance } from 'node:perf_hooks'
import { setTimeout as sleep } from 'node:timers/promises'
import type { Workload } from './workloads.js'

export interface Timing {
  operations: number
  elapsedMs: number
  latenciesMs: Float64Array
}

/** Filled now, so that no page fault lands in a measurement. */
const samples = new Float64Array(2 ** 19).fill(1)

function wrongReply(sequence: number): Error {
  return new Error(`The reply to call ${sequence} is wrong.`)
}

/** One call at a time. The end of one is the start of the next, so the loop's own cost is in the figures. */
export async function closedLoop(workload: Workload, durationMs: number): Promise<Timing> {
  const start = performance.now()
  let before = start
  let count = 0
  do {
    if (!workload.isRight(await workload.start(count), count)) throw wrongReply(count)
    const after = performance.now()
    samples[count++] = after - before
    before = after
  } while (before - start < durationMs && count < samples.length)
  return { operations: count, elapsedMs: before - start, latenciesMs: samples.slice(0, count) }
}

/** Keeps one call in flight in each lane. The time includes draining them. */
export async function pipelinedLoop(lanes: Workload[], durationMs: number, maxOperations = Infinity): Promise<Timing> {
  const start = performance.now()
  let started = 0
  let untilClock = lanes.length
  let running = true

  async function drive(workload: Workload): Promise<void> {
    while (running) {
      const sequence = started++
      if (!workload.isRight(await workload.start(sequence), sequence)) throw wrongReply(sequence)
      if (--untilClock > 0) continue
      untilClock = lanes.length
      if (performance.now() - start >= durationMs || started >= maxOperations) running = false
    }
  }

  try {
    await Promise.all(lanes.map(drive))
  } finally {
    running = false
  }
  return { operations: started, elapsedMs: performance.now() - start, latenciesMs: new Float64Array() }
}

export interface Schedule {
  perSecond: number
  /** The time from the start at which calls stop falling due. It is asked again at each wake. */
  durationMs(): number
  wake(tick: () => void): void
}

/**
 * Calls fall due on a fixed schedule, and each is timed from when it was due, not from when it was made.
 * So a stall at either end is charged to every call that it delays: there is no coordinated omission.
 */
export function openLoop(workload: Workload, schedule: Schedule): Promise<Timing> {
  const intervalMs = 1000 / schedule.perSecond
  const start = performance.now()
  let started = 0
  let finished = 0
  let failed = false

  return new Promise((resolve, reject) => {
    function fail(error: unknown): void {
      failed = true
      reject(error)
    }

    function call(sequence: number): void {
      workload.start(sequence).then((reply) => {
        samples[sequence] = performance.now() - start - sequence * intervalMs
        finished++
        if (!workload.isRight(reply, sequence)) fail(wrongReply(sequence))
      }, fail)
    }

    function tick(): void {
      if (failed) return
      const elapsedMs = performance.now() - start
      const endMs = Math.min(schedule.durationMs(), (samples.length - 1) * intervalMs)
      while (started * intervalMs <= Math.min(elapsedMs, endMs)) call(started++)
      if (elapsedMs < endMs || finished < started) schedule.wake(tick)
      else resolve({ operations: finished, elapsedMs, latenciesMs: samples.slice(0, finished) })
    }
    tick()
  })
}

/** Does `bulk` once, and gives its time with the latencies of the `small` calls that fell due meanwhile. */
export async function besideLoop(bulk: Workload, small: Workload, perSecond: number): Promise<Timing> {
  const start = performance.now()
  let elapsedMs = Infinity
  const [{ latenciesMs }] = await Promise.all([
    // A timer leaves the core to the transfer, at the price of up to a millisecond on each call.
    openLoop(small, { perSecond, durationMs: () => elapsedMs, wake: (tick) => setTimeout(tick, 1) }),
    bulk.start(0).finally(() => {
      elapsedMs = performance.now() - start
    }),
  ])
  return { operations: 1, elapsedMs, latenciesMs }
}

/** Times a `small` call about every millisecond, from when it is made, while the `bulk` lanes are kept busy. */
export async function probeLoop(small: Workload, bulk: Workload[], durationMs: number): Promise<Timing> {
  const start = performance.now()
  async function probe(): Promise<number> {
    let count = 0
    do {
      await sleep(1)
      const before = performance.now()
      if (!small.isRight(await small.start(count), count)) throw wrongReply(count)
      samples[count++] = performance.now() - before
    } while (performance.now() - start < durationMs && count < samples.length)
    return count
  }
  const [count] = await Promise.all([probe(), pipelinedLoop(bulk, durationMs)])
  return { operations: count, elapsedMs: performance.now() - start, latenciesMs: samples.slice(0, count) }
}
