// A copy is synchronous, so a caller that awaits one after another would never leave the microtask queue. Once a slice
// of time is spent, the operations of all the thread's links wait for the event loop, in order.
import { performance, Queue, setImmediate, toRpcError } from '@rdma-rpc/core'

const sliceMs = 0.4
let spentMs = 0
const deferred = new Queue<() => void>()

/** Runs an operation on a peer's memory now if the slice has room, or else later. A failure is always a rejection. */
export function inSlice<Result>(operation: () => Result): Result | Promise<Result> {
  if (deferred.length === 0 && spentMs < sliceMs) return runTimed(operation)
  if (deferred.length === 0) setImmediate(runDeferred)
  return new Promise((resolve) => deferred.push(() => resolve(runTimed(operation))))
}

function runTimed<Result>(operation: () => Result): Result | Promise<Result> {
  const beganMs = performance.now()
  try {
    return operation()
  } catch (error) {
    return Promise.reject(toRpcError(error, 'OUT_OF_RANGE', "Cannot reach the peer's memory"))
  } finally {
    spentMs += performance.now() - beganMs
  }
}

function runDeferred(): void {
  spentMs = 0
  while (deferred.length > 0 && spentMs < sliceMs) deferred.shift()?.()
  if (deferred.length > 0) setImmediate(runDeferred)
}
