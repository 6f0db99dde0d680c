import { nextTurn } from '@rdma-rpc/core'

/** For a promise that its receiver need not await. Whoever does still sees its rejection. */
export function handled<T>(promise: Promise<T>): Promise<T> {
  promise.catch(ignore)
  return promise
}

function ignore(): void {}

/**
 * For a failure that took no I/O, and that only the event loop can mend. A program that tries again at once would
 * otherwise never leave the microtask queue.
 */
export async function rejectNextTurn(error: unknown): Promise<never> {
  await nextTurn()
  throw error
}

export function isThenable(candidate: unknown): candidate is PromiseLike<unknown> {
  return typeof (candidate as PromiseLike<unknown> | null | undefined)?.then === 'function'
}

/** Runs a user's callback whose result nobody awaits. It may be async, so a rejection counts as a failure too. */
export function runGuarded(callback: () => unknown, onFailure: (thrown: unknown) => void): void {
  try {
    const returned = callback()
    if (isThenable(returned)) returned.then(undefined, onFailure)
  } catch (thrown) {
    onFailure(thrown)
  }
}

/** After `new Promise(keepResolvers)`, these are its two functions. An arrow function would be allocated each time. */
export const resolvers: { resolve: (value: unknown) => void; reject: (error: unknown) => void } = {
  resolve: ignore,
  reject: ignore,
}

export function keepResolvers(resolve: (value: unknown) => void, reject: (error: unknown) => void): void {
  resolvers.resolve = resolve
  resolvers.reject = reject
}
