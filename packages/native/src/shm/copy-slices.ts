// A copy is synchronous, so a caller that awaits one after another would never leave the microtask queue. Once a slice
// of time is spent, the operations of all the thread's links wait for the event loop, in order.
import { performance, Queue, setImmediate } from '@rdma-rpc/core'

const sliceMs = 0.4
let spentMs = 0
const deferred = new Queue<() => void>()

/** Runs an operation now if the slice has room, and otherwise in a later slice. A failure is always a rejection. */
export function inSlice<Result>(operation: () => Result): Result | Promise<Result> {
  if (deferred.length > 0 || spentMs >= sliceMs) return defer(operation)
  const beganMs = performance.now()
  try {
    return operation()
  } catch (error) {
    return Promise.reject(error)
  } finally {
    spentMs += performance.now() - beganMs
  }
}

function defer<Result>(operation: () => Result): Promise<Result> {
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

function runDeferred(): void {
  const beganMs = performance.now()
  spentMs = 0
  while (deferred.length > 0 && spentMs < sliceMs) {
    deferred.shift()?.()
    spentMs = performance.now() - beganMs
  }
  if (deferred.length > 0) setImmediate(runDeferred)
}
