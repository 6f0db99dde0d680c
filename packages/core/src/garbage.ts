// A payload should die in V8's young generation, where it costs nothing. One that reaches the old generation, or only
// counts against its limit, is paid for with a full collection of several milliseconds.
import { runInNewContext } from 'node:vm'
import { isMainThread } from 'node:worker_threads'
import { performance } from './timers.js'

/**
 * Wraps a closure that is assigned to a property for the length of one call or message. V8 takes a function literal
 * in that place for a method and allocates it in the old generation, from where it keeps all that it can reach alive.
 */
export function shortLived<Closure>(closure: Closure): Closure {
  return closure
}

/** Smaller arrays are left to V8 altogether. */
const leastCountedBytes = 16 * 1024
/** V8 starts a full collection once buffers have grown by 9 MiB or more, but frees young ones only at 32 MiB. */
const leastStrideBytes = 6 * 1024 * 1024
/** Where collections are slow they are further apart, so that they cost less than the copies between them. */
const strideBytesPerMs = 16 * 1024 * 1024
/** Just under the largest block by which glibc still adapts. */
const glibcBlockBytes = 31 * 1024 * 1024

let strideBytes = leastStrideBytes
let uncollectedBytes = 0
let collectYoung: (() => void) | undefined

/** Memory for an array that the user will own. Its contents are stale. */
export function allocateReceived(bytes: number): Buffer {
  if (bytes >= leastCountedBytes) {
    if (uncollectedBytes >= strideBytes) collectReceived()
    uncollectedBytes += bytes
  }
  return Buffer.allocUnsafeSlow(bytes)
}

function collectReceived(): void {
  collectYoung ??= prepareForBulk()
  const began = performance.now()
  collectYoung()
  // One slow collection must not leave room for a full one, so the stride grows by a quarter at most.
  const wantedBytes = Math.min((performance.now() - began) * strideBytesPerMs, 1.25 * strideBytes)
  strideBytes = Math.max(leastStrideBytes, wantedBytes)
  uncollectedBytes = 0
}

function prepareForBulk(): () => void {
  // glibc returns freed arrays to the kernel, so the next arrays fault every page in again, at twice the cost of their
  // copy. But glibc keeps twice the size of the largest block ever freed. This untouched block raises that threshold.
  Buffer.allocUnsafeSlow(glibcBlockBytes)
  const collect = findCollector()
  return () => collect?.({ type: 'minor' })
}

/** The flag affects only contexts that are made while it is set, so the program's own globals stay as they are. */
function findCollector(): NodeJS.GCFunction | undefined {
  const exposed = runInNewContext('globalThis.gc')
  if (exposed !== undefined || !maySetFlags()) return exposed
  const { setFlagsFromString } = process.getBuiltinModule('node:v8')
  setFlagsFromString('--expose-gc')
  try {
    return runInNewContext('globalThis.gc')
  } finally {
    setFlagsFromString('--no-expose-gc')
  }
}

/** Flags belong to the process, so workers would race for them. Setting a frozen flag aborts the process. */
function maySetFlags(): boolean {
  const { bun, deno, electron } = process.versions
  const isFrozen = process.execArgv.some((flag) => /freeze.flags/.test(flag))
  return isMainThread && !isFrozen && !bun && !deno && !electron
}
