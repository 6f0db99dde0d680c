// The library's own clock and timers. A test that fakes the global ones must not stop its calls, so nothing else is used.
import timers from 'node:timers'
import { runInThisContext } from 'node:vm'

export { performance } from 'node:perf_hooks'

/** Taken now, because most fakes replace the members of `node:timers` too. */
export const { setTimeout, clearTimeout, setInterval, clearInterval, setImmediate, clearImmediate } = timers

/** Jest can fake its sandbox's globals before any import, but leaves those of the main context alone. */
const mainGlobals: typeof globalThis = runInThisContext('globalThis')

export const { queueMicrotask } = mainGlobals
export const { nextTick } = mainGlobals.process

export function nextTurn(): Promise<void> {
  return new Promise((resolve) => setImmediate(resolve))
}

export function sleep(ms: number): Promise<void> {
  return new Promise((resolve) => setTimeout(resolve, ms))
}
