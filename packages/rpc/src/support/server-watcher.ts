import type { ServerStats } from '../api/endpoints.js'

/** A middleware with this member is told of each server that uses it: a call that is shed never reaches middleware. */
export const watchServer = Symbol('watchServer')

export interface ServerWatcher {
  /** Returns what to call once the server has closed. */
  [watchServer]?(stats: () => ServerStats): () => void
}
