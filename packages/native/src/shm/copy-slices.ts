// A copy is synchronous, so a caller that awaits one after another would never leave the microtask queue. Once a slice
// of time is spent, the operations of all the thread's links wait for the event loop, in order.
import { type MaybePromise, performance, Queue, setImmediate } from '@rdma-rpc/core'

const sliceMs = 0.4
let spentMs = 0
const deferred = new Queue<() => void>()

export function sliceHasRoom(): boolean {
  return deferred.length === 0 && spentMs < sliceMs
}

/** Counts the time since `beganMs` against the slice. */
export function chargeSlice(beganMs: number): void {
  spentMs += performance.now() - beganMs
}

/** Runs an operation, which charges its own time, in a later slice. */
export function defer<Result>(operation: () => Result): Promise<Result> {
  return new Promise((resolve, reject) => {
    if (deferred.length === 0) setImmediate(runDeferred)
    deferred.push(() => {
      try {
        resolve(operation())
      } catch (error) {
        reject(error)
      }
    })
  })
}

/** Runs a copy, which charges its own time, now if the slice has room. */
export function inSlice(copy: () => void): MaybePromise {
  if (!sliceHasRoom()) return defer(copy)
  try {
    copy()
    return undefined
  } catch (error) {
    return Promise.reject(error)
  }
}

function runDeferred(): void {
  spentMs = 0
  while (deferred.length > 0 && spentMs < sliceMs) deferred.shift()?.()
  if (deferred.length > 0) setImmediate(runDeferred)
}
