import { RpcError } from '@rdma-rpc/core'
import type { CallInfo, Middleware } from '../api/calls.js'
import { callsAreObserved, publishCall } from '../endpoints/diagnostics.js'
import { handled } from './promises.js'

/** Subscribers of the diagnostics channels act as the outermost middleware, and cost nothing while there are none. */
export function chainOf(use: readonly Middleware[]): readonly Middleware[] {
  return callsAreObserved() ? [publishCall, ...use] : use
}

/**
 * Runs `core` inside the chain, at most once. Middleware can replace an error, but cannot turn it into a success,
 * as it has no result to give.
 */
export async function runChain(chain: readonly Middleware[], call: CallInfo, core: () => Promise<void>): Promise<void> {
  let reachedCore = false
  const enter = async (index: number): Promise<void> => {
    const middleware = chain[index]
    if (middleware === undefined) {
      reachedCore = true
      return core()
    }
    let inner: Promise<void> | undefined
    let returned = false
    try {
      await middleware(call, () => {
        if (inner !== undefined || returned)
          return handled(Promise.reject(misuse(call, 'called next() twice, or after it had returned')))
        inner = handled(enter(index + 1))
        return inner
      })
    } finally {
      returned = true
    }
    await inner
  }
  await enter(0)
  if (!reachedCore) throw misuse(call, 'returned without calling next(). To refuse a call, throw an RpcError')
}

function misuse(call: CallInfo, what: string): RpcError {
  return new RpcError('INTERNAL', `A middleware of ${call.method} ${what}.`)
}
