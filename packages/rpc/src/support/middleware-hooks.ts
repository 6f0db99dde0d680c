// What `telemetry()` needs to know beside the calls that pass through it.
import type { Middleware } from '../api/calls.js'
import type { Stats } from '../api/endpoints.js'

/** Told of each batch as it starts, with how long each of its calls has waited. */
export type BatchObserver = (method: string, waitsMs: readonly number[]) => void

export const forTarget = Symbol('forTarget')
export const watchEndpoint = Symbol('watchEndpoint')

export interface MiddlewareHooks {
  /** Gives a connection its own middleware, which knows the addresses that `connect` was given. */
  [forTarget]?(addresses: readonly string[]): Middleware
  /**
   * Told of each server or connection that uses the middleware: a call that is shed or queued has not reached it.
   * Returns what to call once that endpoint has closed.
   */
  [watchEndpoint]?(stats: () => Stats, batchObservers: Set<BatchObserver>): () => void
}
