import { AsyncResource, executionAsyncId } from 'node:async_hooks'
import type { Logger } from '@rdma-rpc/core'
import { runGuarded } from './promises.js'

/**
 * A copy of the current async context. Users' code runs in one of these and never in a link's own, which every later
 * call on that link starts from: what `AsyncLocalStorage.enterWith` sets in a copy stays there.
 */
export function forkContext(): AsyncResource {
  // Naming the trigger saves two fifths of the cost.
  return new AsyncResource('rdma-rpc', executionAsyncId())
}

/** Much cheaper than `AsyncResource.bind`, which defines properties on each function. */
export function bindToContext<Args extends unknown[], Result>(
  callback: (...args: Args) => Result,
): (...args: Args) => Result {
  const context = forkContext()
  return (...args) => context.runInAsyncScope(callback, undefined, ...args)
}

/** Runs a user's listener, whose failure is logged and harms nothing else. */
export function runListener(logger: Logger, what: string, listener: () => unknown, method?: string): void {
  runGuarded(listener, (err) => logger.error({ method, err }, `${what} threw.`))
}
