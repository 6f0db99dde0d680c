import { type InspectOptions, inspect } from 'node:util'
import { RpcError } from '@rdma-rpc/core'
import type { Stream } from '../api/calls.js'
import type { Checked } from '../messages/payload-reader.js'

const finished: IteratorReturnResult<undefined> = Object.freeze({ done: true, value: undefined })

type Failure =
  { readonly error: unknown; readonly isBadItem?: false } | { readonly error: RpcError; readonly isBadItem: true }

export type Ending = Failure | 'complete'

/** The consumer's view of a buffer of items. Those that arrived before an error are delivered before it. */
export abstract class PullStream<T> implements Stream<T> {
  /** Set once nothing more will be added. */
  protected ending: Ending | undefined = undefined
  /** Validation happens as items are consumed, so that the work of a stream stays within its window. */
  protected check: ((item: unknown) => Checked | Promise<Checked>) | undefined = undefined
  private wake: (() => void) | undefined = undefined
  /** The last read that is under way, which a further one has to follow. */
  private reading: Promise<unknown> | undefined = undefined

  protected abstract get buffered(): number
  protected abstract take(): unknown
  protected abstract discard(): void
  /** The consumer gave up, by leaving its loop if `error` is undefined, or has reached a bad item. */
  protected abstract onAbandoned(error: RpcError | undefined): void

  [Symbol.asyncIterator](): AsyncIterableIterator<T> {
    return this.iterate(() =>
      this.reading === undefined && this.check === undefined && this.buffered > 0
        ? Promise.resolve({ done: false, value: this.take() as T })
        : this.inTurn(async () => {
            const items = await this.read(1)
            return items.length === 0 ? finished : { done: false, value: items[0] as T }
          }),
    )
  }

  batches(): AsyncIterableIterator<T[]> {
    return this.iterate(() =>
      this.inTurn(async () => {
        const value = await this.read(Infinity)
        return value.length === 0 ? finished : { done: false, value }
      }),
    )
  }

  cancel(): void {
    this.abandon(new RpcError('CANCELLED', 'The stream was cancelled.'))
  }

  /** Like leaving the loop, so that a handler which disposes of its input can still answer. */
  async [Symbol.asyncDispose](): Promise<void> {
    this.abandon(undefined)
  }

  toJSON(): object {
    return { buffered: this.buffered, ended: this.ending !== undefined }
  }

  [inspect.custom](_depth: number, options: InspectOptions): string {
    return `Stream ${inspect(this.toJSON(), options)}`
  }

  /** Whether a read that finds no item waits. */
  protected get expectsMore(): boolean {
    return this.ending === undefined
  }

  protected get isAwaited(): boolean {
    return this.wake !== undefined
  }

  /** Call it after adding items. */
  protected notify(): void {
    const { wake } = this
    this.wake = undefined
    wake?.()
  }

  protected finish(ending: Ending): void {
    this.ending ??= ending
    this.notify()
  }

  /** Ends the stream at once, without the items that it holds. */
  protected cut(error: unknown): void {
    if (this.buffered > 0) this.ending = { error }
    this.discard()
    this.finish({ error })
  }

  private abandon(error: RpcError | undefined): void {
    this.cut(error ?? new RpcError('CANCELLED', 'The stream was cancelled, as its consumer left the loop.'))
    this.onAbandoned(error)
  }

  private iterate<R>(next: () => Promise<IteratorResult<R>>): AsyncIterableIterator<R> {
    let hasLeft = false
    return {
      next: () => (hasLeft ? Promise.resolve(finished) : next()),
      return: async () => {
        hasLeft = true
        this.abandon(undefined)
        return finished
      },
      [Symbol.asyncIterator]() {
        return this
      },
    }
  }

  private inTurn<R>(read: () => Promise<R>): Promise<R> {
    const reading = this.reading === undefined ? read() : this.reading.then(read, read)
    const release = (): void => {
      if (this.reading === reading) this.reading = undefined
    }
    this.reading = reading
    reading.then(release, release)
    return reading
  }

  /** Resolves to at least one item, or to none at the end. */
  private async read(limit: number): Promise<T[]> {
    while (this.buffered === 0 && this.expectsMore) {
      await new Promise<void>((resolve) => {
        this.wake = resolve
      })
    }
    const items: T[] = []
    for (let count = Math.min(limit, this.buffered); count > 0 && this.buffered > 0; count--) {
      if (this.check === undefined) {
        items.push(this.take() as T)
        continue
      }
      const checking = this.check(this.take())
      const checked = checking instanceof Promise ? await checking : checking
      if (checked.error === undefined) items.push(checked.value as T)
      else {
        this.discard()
        this.ending = { error: checked.error, isBadItem: true }
      }
    }
    const { ending } = this
    if (items.length > 0 || typeof ending !== 'object') return items
    // A bad item ends its call only now, so that the answers to the items before it still go out.
    if (ending.isBadItem) this.onAbandoned(ending.error)
    throw ending.error
  }
}
