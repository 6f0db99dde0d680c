// The choice of a connection's first path, where either host has several cards.
import { clearTimeout, setTimeout } from '@rdma-rpc/core'

export type Attempt<T> = (signal: AbortSignal) => Promise<T>

/**
 * Starts each attempt once the one before has failed, or has had `headStartMs`. The first result wins, and any other is
 * discarded. If all fail, it rejects with the error of the first, which was the preferred one.
 */
export function firstToSucceed<T>(
  attempts: readonly Attempt<T>[],
  headStartMs: number,
  signal: AbortSignal,
  discard: (result: T) => void,
): Promise<T> {
  return new Promise((resolve, reject) => {
    const losers = new AbortController()
    const errors: unknown[] = []
    let started = 0
    let failed = 0
    let timer: NodeJS.Timeout | undefined
    const end = (settle: () => void): void => {
      clearTimeout(timer)
      signal.removeEventListener('abort', onAbort)
      losers.abort()
      settle()
    }
    const onAbort = (): void => end(() => reject(signal.reason))
    const startNext = (): void => {
      const index = started
      const attempt = attempts[index]
      if (attempt === undefined || losers.signal.aborted) return
      started++
      clearTimeout(timer)
      timer = setTimeout(startNext, headStartMs)
      attempt(losers.signal).then(
        (result) => (losers.signal.aborted ? discard(result) : end(() => resolve(result))),
        (error) => {
          errors[index] = error
          if (++failed === attempts.length) end(() => reject(errors[0]))
          else startNext()
        },
      )
    }
    signal.addEventListener('abort', onAbort)
    if (signal.aborted) onAbort()
    else startNext()
  })
}
