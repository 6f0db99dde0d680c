// A payload should die in V8's young generation, where it costs nothing. One that reaches the old generation, or only
// counts against its limit, is paid for with a full collection of several milliseconds.
import { runInNewContext } from 'node:vm'
import { performance } from './timers.js'

/**
 * Wraps a closure that is assigned to a property for the length of one call or message. V8 takes a function literal
 * in that place for a method and allocates it in the old generation, from where it keeps all that it can reach alive.
 */
export function shortLived<Closure>(closure: Closure): Closure {
  return closure
}

/** V8 starts a full collection once buffers have grown by 9 MiB or more, but frees young ones only at 32 MiB. */
const leastStrideBytes = 6 * 1024 * 1024
/** Where collections are slow they are further apart, so that they cost less than the copies between them. */
const strideBytesPerMs = 16 * 1024 * 1024
/** Behind a slow link there is time for them all the same, and so no reason to risk a full one. */
const affordableTimeShare = 1 / 3
/** Just under the largest block by which glibc still adapts. */
const glibcBlockBytes = 31 * 1024 * 1024
/**
 * V8 decides on a full collection at the end of a young one. While another thread frees the dead buffers, it still
 * counts them then.
 */
const sweepingFlag = 'concurrent-array-buffer-sweeping'
const latestKnownV8 = 13

let strideBytes = leastStrideBytes
let uncollectedBytes = 0
let collectedAt = 0
let collectYoung: (() => void) | undefined

/** For a large message or array that the user may keep. Its contents are stale. */
export function allocateReceived(bytes: number): Buffer {
  if (uncollectedBytes >= strideBytes) collectReceived()
  uncollectedBytes += bytes
  return Buffer.allocUnsafeSlow(bytes)
}

function collectReceived(): void {
  collectYoung ??= prepareForBulk()
  const began = performance.now()
  collectYoung()
  const ended = performance.now()
  const isAffordable = ended - began < affordableTimeShare * (ended - collectedAt)
  const wantedBytes = Math.min((ended - began) * strideBytesPerMs, isAffordable ? 0.8 * strideBytes : Infinity)
  // One slow collection must not leave room for a full one, so the stride grows by a quarter at most.
  strideBytes = Math.max(leastStrideBytes, Math.min(wantedBytes, 1.25 * strideBytes))
  uncollectedBytes = 0
  collectedAt = ended
}

function prepareForBulk(): () => void {
  // Only Node.js itself lets a program change V8's flags.
  if (process.versions.bun || process.versions.deno || process.versions.electron) return () => {}
  // glibc returns freed arrays to the kernel, and the next ones fault every page in again, at twice the cost of their
  // copy. It keeps twice the largest block that it has seen freed, so it is shown one, which is never touched.
  Buffer.allocUnsafeSlow(glibcBlockBytes)
  // The flag affects only contexts that are made while it is set, so the program's own globals stay as they are.
  const collect = collectorOfNewContext() ?? withFlag('expose-gc', 'no-expose-gc', collectorOfNewContext)
  const collectNow = (): void => collect?.({ type: 'minor' })
  return maySwitchSweeping() ? () => withFlag(`no-${sweepingFlag}`, sweepingFlag, collectNow) : collectNow
}

/** An unknown flag would print an error each time, and the program's own choice must stand. */
function maySwitchSweeping(): boolean {
  const isChosen = process.execArgv.some((flag) => /array.buffer.sweeping|single.threaded|predictable/.test(flag))
  return !isChosen && Number.parseInt(process.versions.v8, 10) <= latestKnownV8
}

function collectorOfNewContext(): NodeJS.GCFunction | undefined {
  return runInNewContext('globalThis.gc')
}

function withFlag<Result>(during: string, after: string, run: () => Result): Result {
  const { setFlagsFromString } = process.getBuiltinModule('node:v8')
  setFlagsFromString(`--${during}`)
  try {
    return run()
  } finally {
    setFlagsFromString(`--${after}`)
  }
}
