import { checkInteger, checkOptionNames, invalid, RpcError, refuseSurplus } from '@rdma-rpc/core'
import type { Stream } from '../api/calls.js'
import { Publication } from './publication.js'
import { Subscription, type SubscriptionOwner } from './subscription.js'

export type SubscribeOptions<T> = {
  /** How many messages wait for this subscriber, beside those in its stream's window. Default 1,024. */
  capacity?: number
  /** Cancels the subscription. Pass `call.signal` where a handler reads it, instead of returning it. */
  signal?: AbortSignal
} & ({ onLag: 'wait' | 'drop-oldest' | 'disconnect' } | { onLag: 'conflate'; key(message: T): unknown })

/** Fan-out: a handler returns `subscribe()` as its stream. Subscriptions returned unwrapped share one encoding of each message. */
export interface Topic<T> extends Disposable {
  /**
   * Subscribers get the message as it is now. Returns false, having published nothing, while a 'wait' subscriber is
   * full; then await `ready()`. Throws if a wrapped or local subscription needs a copy that `value()` cannot make.
   */
  publish(message: T): boolean
  ready(): Promise<void>
  subscribe(options: SubscribeOptions<T>): Stream<T> & { readonly dropped: number }
  /** Every subscription ends after the messages that it holds. */
  close(): void
}

const policies = ['wait', 'drop-oldest', 'disconnect', 'conflate']

export function topic<T>(...surplus: []): Topic<T> {
  refuseSurplus('topic()', surplus, 'Give options to subscribe()')
  const subscriptions = new Set<Subscription<T>>()
  const blockers = new Set<Subscription<T>>()
  let waiters: (() => void)[] = []
  let isClosed = false

  const isHeldUp = (): boolean => {
    for (const subscription of blockers) {
      if (subscription.holdsUpPublisher) return true
      blockers.delete(subscription)
    }
    return false
  }
  const owner: SubscriptionOwner<T> = {
    onRoom() {
      if (waiters.length === 0 || isHeldUp()) return
      for (const waiter of waiters) waiter()
      waiters = []
    },
    remove(subscription) {
      subscriptions.delete(subscription)
      blockers.delete(subscription)
      owner.onRoom()
    },
  }
  const close = (): void => {
    isClosed = true
    for (const subscription of subscriptions) subscription.end('complete')
  }

  return {
    publish(message) {
      if (isClosed) throw new RpcError('FAILED_PRECONDITION', 'Cannot publish on a topic that is closed.')
      if (blockers.size > 0 && isHeldUp()) return false
      const publication = new Publication<T>()
      // The snapshot comes first, so that a message which cannot be copied reaches nobody.
      for (const subscription of subscriptions) if (!subscription.feedsCall) publication.takeSnapshot(message)
      for (const subscription of subscriptions) {
        subscription.offer(publication, message)
        if (subscription.holdsUpPublisher && subscriptions.has(subscription)) blockers.add(subscription)
      }
      return true
    },
    ready: () => (isHeldUp() ? new Promise((resolve) => waiters.push(resolve)) : Promise.resolve()),
    subscribe(options) {
      const subscription = createSubscription(owner, options)
      if (isClosed) subscription.end('complete')
      else {
        if (options.signal !== undefined) subscription.follow(options.signal)
        subscriptions.add(subscription)
      }
      return subscription
    },
    close,
    [Symbol.dispose]: close,
  }
}

function createSubscription<T>(owner: SubscriptionOwner<T>, options: SubscribeOptions<T>): Subscription<T> {
  checkOptionNames('subscribe()', options ?? {}, { onLag: true, capacity: true, key: true, signal: true })
  if (!policies.includes(options?.onLag)) {
    throw invalid(`subscribe() needs an onLag policy: one of ${policies.join(', ')}.`)
  }
  if (options.onLag === 'conflate' && typeof options.key !== 'function') {
    throw invalid("The policy 'conflate' needs a key function, to tell which message replaces which.")
  }
  const capacity = checkInteger('capacity', options.capacity ?? 1024, 1)
  const keyOf = options.onLag === 'conflate' ? (message: T): unknown => options.key(message) : undefined
  return new Subscription(owner, capacity, options.onLag, keyOf)
}
