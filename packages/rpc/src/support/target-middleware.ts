import type { Middleware } from '../api/calls.js'
import type { ConnectionStats } from '../api/endpoints.js'

/** A middleware with this member gives each connection its own, which knows the addresses that `connect` was given. */
export const forTarget = Symbol('forTarget')

export interface TargetMiddleware {
  [forTarget]?(addresses: readonly string[]): Middleware
}

/** A middleware with this member is told of the connection that uses it. */
export const watchConnection = Symbol('watchConnection')

export interface ConnectionWatcher {
  /** Returns what to call once the connection has closed. */
  [watchConnection]?(stats: () => ConnectionStats): () => void
}

/** What is no list of middleware is passed on, for the check of the options to refuse. */
export function bindToTarget<Options extends { use?: Middleware[] }>(
  options: Options,
  addresses: readonly string[],
): Options {
  const { use } = options
  if (!Array.isArray(use)) return options
  return {
    ...options,
    use: use.map((each) => (each as TargetMiddleware | undefined)?.[forTarget]?.(addresses) ?? each),
  }
}
