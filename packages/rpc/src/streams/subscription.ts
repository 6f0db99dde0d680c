import { Cancellation, Queue, RpcError } from '@rdma-rpc/core'
import type { Encoded } from '../messages/encoded.js'
import type { ItemSender } from './item-sender.js'
import type { Publication } from './publication.js'
import { type Ending, PullStream } from './pull-stream.js'

export type LagPolicy = 'wait' | 'drop-oldest' | 'disconnect' | 'conflate'

interface Entry<T> {
  publication: Publication<T>
  readonly key: unknown
}

export interface SubscriptionOwner<T> {
  onRoom(): void
  remove(subscription: Subscription<T>): void
}

/** One subscriber's backlog. It is read as a stream, or fed straight into a call. */
export class Subscription<T> extends PullStream<T> {
  /** The messages that this subscriber missed because it lagged. */
  dropped = 0
  private readonly entries = new Queue<Entry<T>>()
  private readonly entriesByKey = new Map<unknown, Entry<T>>()
  private cancellation: Cancellation | undefined = undefined
  private feeding: { readonly sender: ItemSender; resolve(): void; reject(error: unknown): void } | undefined =
    undefined

  constructor(
    private readonly owner: SubscriptionOwner<T>,
    private readonly capacity: number,
    private readonly policy: LagPolicy,
    private readonly keyOf: ((message: T) => unknown) | undefined,
  ) {
    super()
  }

  get holdsUpPublisher(): boolean {
    return this.policy === 'wait' && this.entries.length >= this.capacity
  }

  get feedsCall(): boolean {
    return this.feeding !== undefined
  }

  /** Throws if the signal has fired already. */
  follow(signal: AbortSignal): void {
    const onCancelled = (error: RpcError): void => {
      this.cut(error)
      this.end({ error })
    }
    this.cancellation = new Cancellation('The subscription', { onCancelled }).watch({ signal })
  }

  /** A failure here ends only this subscription. */
  offer(publication: Publication<T>, message: T): void {
    try {
      const sender = this.feeding?.sender
      if (sender === undefined) publication.takeSnapshot(message)
      const body = sender && publication.encode(message, sender)
      if (body !== undefined && this.entries.length === 0 && sender?.window.isReady) send(sender, body)
      else this.store(publication, this.keyOf?.(message))
    } catch (error) {
      this.end({ error })
    }
    this.notify()
  }

  end(ending: Ending): void {
    this.cancellation?.stop()
    this.finish(ending)
    this.owner.remove(this)
    this.drain()
  }

  /** Settles like a pump: at the end of the subscription, or when the call's window closes. */
  feed(sender: ItemSender): Promise<void> {
    return new Promise((resolve, reject) => {
      if (this.feeding !== undefined) {
        throw new RpcError('FAILED_PRECONDITION', 'A subscription serves one call. Subscribe once for each.')
      }
      this.feeding = { sender, resolve, reject }
      const watch = (): void => {
        if (sender.window.closedBy === undefined) sender.window.onChange(watch)
        this.drain()
      }
      watch()
    })
  }

  protected get buffered(): number {
    return this.entries.length
  }

  protected take(): T {
    return this.takePublication().copy()
  }

  protected discard(): void {
    this.entries.takeAll()
    this.entriesByKey.clear()
  }

  protected onAbandoned(): void {
    this.end('complete')
  }

  private store(publication: Publication<T>, key: unknown): void {
    const superseded = this.keyOf === undefined ? undefined : this.entriesByKey.get(key)
    if (superseded !== undefined) {
      superseded.publication = publication
      this.dropped++
      return
    }
    if (this.entries.length >= this.capacity) {
      this.dropped++
      if (this.policy === 'disconnect') throw this.lagged()
      this.entriesByKey.delete(this.entries.shift()?.key)
    }
    const entry = { publication, key }
    this.entries.push(entry)
    if (this.keyOf !== undefined) this.entriesByKey.set(key, entry)
  }

  private takePublication(): Publication<T> {
    const { publication, key } = this.entries.shift() as Entry<T>
    if (this.keyOf !== undefined) this.entriesByKey.delete(key)
    if (this.policy === 'wait') this.owner.onRoom()
    return publication
  }

  private drain(): void {
    if (this.feeding === undefined) return
    const { sender, resolve, reject } = this.feeding
    const { window } = sender
    try {
      while (this.entries.length > 0 && window.isReady) send(sender, this.takePublication().encodedFor(sender))
      if (window.closedBy !== undefined) throw window.closedBy
    } catch (error) {
      this.cancellation?.stop()
      this.cut(error)
      this.owner.remove(this)
    }
    if (this.entries.length > 0 || this.ending === undefined) return
    if (this.ending === 'complete') resolve()
    else reject(this.ending.error)
  }

  private lagged(): RpcError {
    return new RpcError(
      'RESOURCE_EXHAUSTED',
      `The subscriber fell more than ${this.capacity} messages behind, and was disconnected.`,
    )
  }
}

/** A message that fails later ends its call, which closes the window. */
function send(sender: ItemSender, body: Encoded): void {
  sender.send(body)?.catch(() => {})
}
