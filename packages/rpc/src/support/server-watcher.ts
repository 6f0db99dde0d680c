import type { ServerStats } from '../api/endpoints.js'

/** Told of each batch as it starts, with how long each of its calls has waited. */
export type BatchObserver = (method: string, waitsMs: readonly number[]) => void

/** A middleware with this member is told of each server that uses it: a call that is shed never reaches middleware. */
export const watchServer = Symbol('watchServer')

export interface ServerWatcher {
  /** Returns what to call once the server has closed. */
  [watchServer]?(stats: () => ServerStats, batchObservers: Set<BatchObserver>): () => void
}
