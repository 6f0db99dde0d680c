import { type Expiring, unwatchDeadline, watchDeadline } from './deadlines.js'
import { invalid, RpcError } from './errors.js'
import { type Follower, type Following, followSignal } from './followers.js'
import { checkOptionNames, isRecord, type OptionNames } from './options.js'
import { keepShapeOf } from './shapes.js'
import { performance } from './timers.js'

/** The key under which a call lets its children follow its cancellation without an AbortSignal. */
export const followCancellation = Symbol('followCancellation')

export interface CancellationParent {
  readonly remainingMs: number
  readonly signal: AbortSignal
  /** Returns the error if it is cancelled already. */
  [followCancellation]?(follower: Follower): RpcError | Following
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
  retries: true,
  streamWindowBytes: true,
} as const

/** The types admit a call's options here, and anything else with a `signal`, such as the call itself. */
export function checkCancellable(owner: string, options: CancelOptions, names = cancelOptionNames): void {
  if (isRecord(options)) checkOptionNames<CancelOptions>(owner, options, names, callOptionNames)
  else if (!('signal' in Object(options))) throw invalid(`The options of ${owner} must be an object, as in { signal }.`)
}

export function timedOut(what: string, allowedMs: number): RpcError {
  return new RpcError('DEADLINE_EXCEEDED', `${what} did not finish within ${Math.round(allowedMs)} ms.`)
}

export function msUntil(deadline: number): number {
  return deadline === Infinity ? Infinity : Math.max(0, deadline - performance.now())
}

export interface WatchedOperation {
  onCancelled(error: RpcError): void
}

/** Watches an operation's signal, timeout and parent. It reports at most once, and never from `watch`. */
export class Cancellation implements Expiring, Follower {
  deadline = Infinity
  watchIndex = -1
  allowedMs = Infinity
  private ofSignal: Following | undefined = undefined
  private ofParent: Following | undefined = undefined

  /** `what` names the operation in errors, as in `The call kv/get`. */
  constructor(
    private readonly what: string,
    private operation: WatchedOperation | undefined,
  ) {}

  /** Throws if the operation is cancelled already. */
  watch({ signal, timeoutMs, parent }: CancelOptions): this {
    const { what } = this
    if (timeoutMs !== undefined && (typeof timeoutMs !== 'number' || Number.isNaN(timeoutMs))) throw badTimeout(what)
    const ownMs = timeoutMs ?? Infinity
    const allowedMs = parent === undefined ? ownMs : Math.min(ownMs, remainingMsOf(parent, what))
    if (signal !== undefined || parent !== undefined || allowedMs <= 0) this.follow(signal, parent, allowedMs)
    if (allowedMs === Infinity) return this
    this.allowedMs = allowedMs
    this.deadline = performance.now() + allowedMs
    watchDeadline(this)
    return this
  }

  /** Leaves no deadline watched, and no listener on the user's signal. */
  stop(): void {
    this.operation = undefined
    unwatchDeadline(this)
    this.ofSignal?.stop()
    this.ofParent?.stop()
  }

  expire(): void {
    this.report(timedOut(this.what, this.allowedMs))
  }

  onCancelled(cause: unknown): void {
    this.report(this.aborted(cause))
  }

  private report(error: RpcError): void {
    const { operation } = this
    this.stop()
    operation?.onCancelled(error)
  }

  private follow(signal: AbortSignal | undefined, parent: CancellationParent | undefined, allowedMs: number): void {
    try {
      if (signal !== undefined) this.ofSignal = this.followSignal(signal)
      if (allowedMs <= 0) throw timedOut(this.what, 0)
      if (parent !== undefined) this.ofParent = this.followParent(parent)
    } catch (error) {
      this.stop()
      throw error
    }
  }

  private followSignal(signal: AbortSignal): Following {
    if (typeof signal?.addEventListener !== 'function') {
      throw invalid(`${this.what} has a signal that is not an AbortSignal.`)
    }
    if (signal.aborted) throw this.aborted(signal.reason)
    return followSignal(signal, this)
  }

  private followParent(parent: CancellationParent): Following {
    const following = parent[followCancellation]?.(this) ?? this.followSignal(parent.signal)
    if (following instanceof RpcError) throw this.aborted(following)
    return following
  }

  private aborted(cause: unknown): RpcError {
    const isTimeout =
      cause instanceof RpcError ? cause.code === 'DEADLINE_EXCEEDED' : (cause as Error | null)?.name === 'TimeoutError'
    return isTimeout
      ? new RpcError('DEADLINE_EXCEEDED', `${this.what} ran out of time.`, { cause })
      : new RpcError('CANCELLED', `${this.what} was cancelled.`, { cause })
  }
}
keepShapeOf(Cancellation)

function badTimeout(what: string): RpcError {
  return invalid(`${what} has a timeoutMs that is not a number.`)
}

function remainingMsOf(parent: CancellationParent, what: string): number {
  const remainingMs = parent?.remainingMs
  if (typeof remainingMs === 'number') return remainingMs
  throw invalid(`${what} has a parent that is no call. Pass the one that a handler gets.`)
}
