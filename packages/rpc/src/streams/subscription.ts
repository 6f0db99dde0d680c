import { Queue, RpcError } from '@rdma-rpc/core'
import type { Encoding } from '../encoding/index.js'
import { type Encoded, withoutBorrowing } from '../wire/encoded.js'
import type { ItemSender } from './item-sender.js'
import { PullStream } from './pull-stream.js'

export type LagPolicy = 'wait' | 'drop-oldest' | 'disconnect' | 'conflate'

/** A published message, with the encodings that its subscribers have needed. */
export class Publication<T> {
  private readonly encodings: Encoding[] = []
  private readonly bodies: Encoded[] = []

  constructor(readonly message: T) {}

  encodedFor(sender: ItemSender): Encoded {
    const known = this.bodies[this.encodings.indexOf(sender.encoding)]
    if (known !== undefined) return known
    const body = withoutBorrowing(sender.encode(this.message))
    this.encodings.push(sender.encoding)
    this.bodies.push(body)
    return body
  }
}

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

  /** Whatever goes wrong here ends this subscription alone. */
  offer(publication: Publication<T>): void {
    try {
      const sender = this.feeding?.sender
      const body = sender === undefined ? undefined : publication.encodedFor(sender)
      if (body !== undefined && this.entries.length === 0 && sender?.window.isReady) send(sender, body)
      else this.store(publication)
    } catch (error) {
      this.end({ error })
    }
    this.notify()
  }

  end(ending: NonNullable<typeof this.ending>): void {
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
        if (sender.window.closedBy === undefined) sender.onChange(watch)
        this.drain()
      }
      watch()
    })
  }

  protected get buffered(): number {
    return this.entries.length
  }

  protected take(): T {
    return this.takePublication().message
  }

  protected discard(): void {
    this.entries.takeAll()
    this.entriesByKey.clear()
  }

  protected onAbandoned(): void {
    this.end('complete')
  }

  private store(publication: Publication<T>): void {
    const key = this.keyOf?.(publication.message)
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
