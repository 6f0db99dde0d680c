// Locked memory goes to connections and pools first. Every other pin is optional: it is given back when it lies unused,
// and at once when a connection or a pool of this thread needs the memory.
import { clearInterval, performance, RpcError, setInterval, setTimeout } from '@rdma-rpc/core'
import { isSystemError } from '../addon.js'
import { lockedMemoryLimit } from '../verbs/base/failures.js'

/** Holds locked memory that it can do without. */
export interface OptionalPins {
  /**
   * Called every second, to unpin what lies unused. With `isShort` it is called every few milliseconds, and unpins all
   * that it safely can. Returns whether it still holds any.
   */
  sweep(isShort: boolean): boolean
}

const sweepMs = 1000
/** Some pins go only after a round trip to a peer. A peer that has stalled delays a refusal by all the rounds. */
const roundMs = 10
const mostRounds = 100
/** How long nothing optional is pinned after a shortage. */
const shortageMs = 3000

const holders = new Set<OptionalPins>()
const unpinning = new Set<Promise<void>>()
let timer: NodeJS.Timeout | undefined
let shortUntil = 0

/** Sweeps the holder until it holds nothing. Safe to repeat. The one timer never keeps the process alive. */
export function sweepLater(holder: OptionalPins): void {
  holders.add(holder)
  timer ??= setInterval(() => sweepAll(false), sweepMs).unref()
}

/** Ask before making an optional pin. */
export function isLockedMemoryShort(): boolean {
  return performance.now() < shortUntil
}

/** Makes `withLockedMemory` wait for a deregistration that runs in the background. */
export async function trackUnpinning(deregistration: Promise<void>): Promise<void> {
  unpinning.add(deregistration)
  await deregistration.finally(() => unpinning.delete(deregistration))
}

/** Runs a step that pins required memory, of `bytes` if known. At the limit the optional pins go, and it is repeated. */
export async function withLockedMemory<T>(pin: () => T | Promise<T>, bytes = 0): Promise<T> {
  for (let round = 0; ; round++) {
    const couldFreeMore = round === 0 || holders.size + unpinning.size > 0
    try {
      return await pin()
    } catch (thrown) {
      const mayFitLater = (couldFreeMore || holders.size > 0) && round < mostRounds
      if (!isAtLimit(thrown) || !mayFitLater || bytes > lockedMemoryLimit()) throw thrown
    }
    shortUntil = performance.now() + shortageMs
    // Even the first round waits, since holders send frames and the caller may be in the middle of one.
    await new Promise<void>((resolve) => (round === 0 ? resolve() : setTimeout(resolve, roundMs)))
    sweepAll(true)
    await Promise.all(unpinning)
  }
}

function sweepAll(isShort: boolean): void {
  for (const holder of [...holders]) if (!holder.sweep(isShort)) holders.delete(holder)
  if (holders.size > 0) return
  clearInterval(timer)
  timer = undefined
}

function isAtLimit(thrown: unknown): boolean {
  const cause = thrown instanceof RpcError ? thrown.cause : thrown
  return isSystemError(cause) && (cause.code === 'ENOMEM' || cause.code === 'EPERM')
}
