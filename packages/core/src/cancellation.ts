import { invalid, RpcError } from './errors.js'
import { checkOptionNames, isRecord, type OptionNames } from './options.js'

export type CancelListener = (error: RpcError) => void

/** The key under which a call lets its children follow its cancellation without an AbortSignal. */
export const followCancellation = Symbol('followCancellation')

export interface CancellationParent {
  readonly remainingMs: number
  readonly signal: AbortSignal
  /** Returns the error if already cancelled, else the function that stops following. */
  [followCancellation]?(listener: CancelListener): RpcError | (() => void)
}

export interface CancelOptions {
  readonly signal?: AbortSignal | undefined
  readonly timeoutMs?: number | undefined
  readonly parent?: CancellationParent | undefined
}

export const cancelOptionNames: OptionNames<CancelOptions> = { signal: true, timeoutMs: true, parent: true }

export const callOptionNames = {
  ...cancelOptionNames,
  metadata: true,
  onMetadata: true,
  waitForReady: true,
  streamWindowBytes: true,
} as const

/** The types admit a call's options here, and anything else with a `signal`, such as the call itself. */
export function checkCancellable(owner: string, options: CancelOptions, names = cancelOptionNames): void {
  if (isRecord(options)) checkOptionNames<CancelOptions>(owner, options, names, callOptionNames)
  else if (!('signal' in Object(options))) throw invalid(`The options of ${owner} must be an object, as in { signal }.`)
}

/** Node fires a longer timer at once. */
export const longestTimerMs = 2 ** 31 - 1

/** Watches an operation's signal, timeout and parent. It reports at most once, and never from the constructor. */
export class Cancellation {
  /** On the clock of `performance.now()`. */
  readonly deadline: number
  private timer: NodeJS.Timeout | undefined
  private unfollow: (() => void)[] | undefined

  /** Throws if the operation is cancelled already. `what` names it in errors, as in `The call kv/get`. */
  constructor(
    { signal, timeoutMs, parent }: CancelOptions,
    private readonly what: string,
    private listener: CancelListener | undefined,
  ) {
    if (timeoutMs !== undefined && (typeof timeoutMs !== 'number' || Number.isNaN(timeoutMs))) {
      throw new RpcError('INVALID_ARGUMENT', `${what} has a timeoutMs that is not a number.`)
    }
    if (parent !== undefined && typeof parent?.remainingMs !== 'number') {
      throw new RpcError('INVALID_ARGUMENT', `${what} has a parent that is no call. Pass the one that a handler gets.`)
    }
    const allowedMs = Math.min(timeoutMs ?? Infinity, parent?.remainingMs ?? Infinity)
    this.deadline = allowedMs === Infinity ? Infinity : performance.now() + allowedMs
    try {
      if (signal !== undefined) this.followSignal(signal)
      if (allowedMs <= 0) throw this.expired(0)
      if (parent !== undefined) this.followParent(parent)
    } catch (error) {
      this.stop()
      throw error
    }
    if (allowedMs !== Infinity) this.startTimer(allowedMs, allowedMs)
  }

  get remainingMs(): number {
    return this.deadline === Infinity ? Infinity : Math.max(0, this.deadline - performance.now())
  }

  /** Leaves no timer, and no listener on the user's signal. */
  stop(): void {
    this.listener = undefined
    clearTimeout(this.timer)
    for (const unfollow of this.unfollow ?? []) unfollow()
    this.unfollow = undefined
  }

  private report(error: RpcError): void {
    const { listener } = this
    this.stop()
    listener?.(error)
  }

  private startTimer(waitMs: number, allowedMs: number): void {
    // Whole milliseconds, because Node keeps one list and one heap entry for all timers of a duration.
    this.timer = setTimeout(
      () => {
        const { remainingMs } = this
        if (remainingMs > 0) this.startTimer(remainingMs, allowedMs)
        else this.report(this.expired(allowedMs))
      },
      Math.min(Math.ceil(waitMs), longestTimerMs),
    )
  }

  private followSignal(signal: AbortSignal): void {
    if (typeof signal?.addEventListener !== 'function') {
      throw new RpcError('INVALID_ARGUMENT', `${this.what} has a signal that is not an AbortSignal.`)
    }
    if (signal.aborted) throw this.aborted(signal.reason)
    this.unfollow = [...(this.unfollow ?? []), onAbort(signal, () => this.report(this.aborted(signal.reason)))]
  }

  private followParent(parent: CancellationParent): void {
    const following = parent[followCancellation]?.((error) => this.report(this.aborted(error)))
    if (following === undefined) this.followSignal(parent.signal)
    else if (following instanceof RpcError) throw this.aborted(following)
    else this.unfollow = [...(this.unfollow ?? []), following]
  }

  private expired(allowedMs: number): RpcError {
    return new RpcError('DEADLINE_EXCEEDED', `${this.what} did not finish within ${Math.round(allowedMs)} ms.`)
  }

  private aborted(cause: unknown): RpcError {
    const timedOut =
      cause instanceof RpcError ? cause.code === 'DEADLINE_EXCEEDED' : (cause as Error | null)?.name === 'TimeoutError'
    return timedOut
      ? new RpcError('DEADLINE_EXCEEDED', `${this.what} ran out of time.`, { cause })
      : new RpcError('CANCELLED', `${this.what} was cancelled.`, { cause })
  }
}

const signalWatchers = new WeakMap<AbortSignal, Set<() => void>>()

/** All operations on one signal share one listener: Node warns past ten, and removes them in linear time. */
function onAbort(signal: AbortSignal, watcher: () => void): () => void {
  const watchers = signalWatchers.get(signal) ?? new Set()
  if (watchers.size === 0) {
    signalWatchers.set(signal, watchers)
    signal.addEventListener('abort', notifyWatchers)
  }
  watchers.add(watcher)
  return () => {
    if (watchers.delete(watcher) && watchers.size === 0) signal.removeEventListener('abort', notifyWatchers)
  }
}

function notifyWatchers(this: AbortSignal): void {
  for (const watcher of signalWatchers.get(this) ?? []) watcher()
}
