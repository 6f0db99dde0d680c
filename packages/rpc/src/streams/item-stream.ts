import { type MessageBlocks, protocolError, Queue, RpcError, shortLived } from '@rdma-rpc/core'
import type { MemoryAccount } from '../load/memory-budget.js'
import type { Checked, PayloadReader } from '../messages/payload-reader.js'
import type { ReceivedPayload } from '../messages/received.js'
import type { StreamHost } from './host.js'
import { PullStream } from './pull-stream.js'
import { ReceiveWindow } from './receive-window.js'

/** Roughly the heap that a decoded item takes beside its bytes. */
const itemHeapBytes = 192

/** The call that a stream belongs to. */
export interface StreamOwner {
  /** Ends the call in both directions. */
  abort(error: RpcError): void
  /** The consumer left its loop. */
  onLeft(): void
}

/** The items that a peer sends on one call. */
export class ItemStream extends PullStream<unknown> {
  readonly #owner: StreamOwner
  private readonly items = new Queue<unknown>()
  private readonly costs = new Queue<number>()
  /** By the buffered item that has them. */
  private blocks: Map<unknown, MessageBlocks> | undefined = undefined
  private takenBlocks: MessageBlocks | undefined = undefined
  private bufferedBytes = 0
  /** Of the connection's `maxBufferedBytes`: the window, or what is buffered where a large item has passed it. */
  private chargedBytes = 0
  protected sawEnd = false
  /** Counts what is buffered. */
  #account: MemoryAccount | undefined
  #wire: { readonly host: StreamHost; readonly window: ReceiveWindow; readonly reader: PayloadReader } | undefined

  constructor(owner: StreamOwner) {
    super()
    this.#owner = owner
  }

  /** Throws if the connection has no room for another window. */
  attach(host: StreamHost, callId: number, reader: PayloadReader, windowBytes?: number): void {
    const window = new ReceiveWindow(host, callId, windowBytes)
    if (!host.budget.take(window.size)) throw host.budget.exhausted()
    this.chargedBytes = window.size
    this.#wire = { host, window, reader }
    this.#account = host.account
    if (reader.validates) this.check = shortLived((item) => releasingIfInvalid(reader.validate(item), this.takenBlocks))
  }

  /** What is buffered is the user's from here on. */
  stopCounting(): void {
    this.#account?.add(-this.bufferedBytes - this.items.length * itemHeapBytes)
    this.#account = undefined
  }

  /** No more items arrive. */
  detach(): void {
    this.#wire?.window.close()
    this.#wire?.host.budget.give(this.chargedBytes)
    this.chargedBytes = 0
    this.#wire = undefined
  }

  onItem(payload: ReceivedPayload): void {
    if (this.#wire === undefined) return
    if (this.sawEnd) throw protocolError('it sent an item after the end of its stream')
    const { host, window, reader } = this.#wire
    const cost = window.arrive(payload)
    if (this.ending !== undefined) return
    if (this.bufferedBytes + cost > this.chargedBytes && !this.chargeExcess(host, window, cost)) return
    if (!this.isAwaited && !host.account.accepts(cost)) {
      this.#owner.abort(host.account.budget.exhausted())
      return
    }
    const item = reader.decodeIsolated(payload)
    if (item.error !== undefined) {
      this.finish({ error: item.error, isBadItem: true })
      return
    }
    if (payload.blocks !== undefined) {
      this.blocks ??= new Map()
      this.blocks.set(item.value, payload.blocks.claim())
    }
    this.items.push(item.value)
    this.costs.push(cost)
    this.bufferedBytes += cost
    this.#account?.add(cost + itemHeapBytes)
    this.notify()
  }

  complete(): void {
    this.sawEnd = true
    this.finish('complete')
  }

  /** `atOnce` drops what has arrived, as when the consumer's own signal fired. */
  fail(error: unknown, atOnce = false): void {
    if (atOnce) this.cut(error)
    else this.finish({ error })
  }

  /** For a consumer that has finished. Items without blocks are left to whoever it has passed the stream to. */
  releaseUnread(): void {
    if (this.blocks?.size) this.cut(new RpcError('FAILED_PRECONDITION', 'The call has ended, and released its blocks.'))
  }

  protected get buffered(): number {
    return this.items.length
  }

  protected take(): unknown {
    const cost = this.costs.shift() as number
    this.bufferedBytes -= cost
    this.#account?.add(-cost - itemHeapBytes)
    if (this.#wire !== undefined) {
      const { host, window } = this.#wire
      window.consume(cost)
      const excess = this.chargedBytes - Math.max(this.bufferedBytes, window.size)
      if (excess > 0) {
        host.budget.give(excess)
        this.chargedBytes -= excess
      }
    }
    const item = this.items.shift()
    this.takenBlocks = this.blocks?.get(item)
    this.blocks?.delete(item)
    return item
  }

  protected discard(): void {
    this.#account?.add(-this.bufferedBytes - this.items.length * itemHeapBytes)
    this.items.takeAll()
    this.costs.takeAll()
    this.bufferedBytes = 0
    for (const blocks of this.blocks?.values() ?? []) blocks.release()
    this.blocks = undefined
  }

  protected onAbandoned(error: RpcError | undefined): void {
    if (error === undefined) this.#owner.onLeft()
    else this.#owner.abort(error)
  }

  /** The last item of a window may pass it. One that is awaited or small is let through, whatever other streams hold. */
  private chargeExcess(host: StreamHost, window: ReceiveWindow, cost: number): boolean {
    const excess = this.bufferedBytes + cost - this.chargedBytes
    if (host.budget.take(excess)) this.chargedBytes += excess
    else if (!this.isAwaited && cost > window.size) {
      this.#owner.abort(host.budget.exhausted())
      return false
    }
    return true
  }
}

function releasingIfInvalid(
  checked: Checked | Promise<Checked>,
  blocks: MessageBlocks | undefined,
): Checked | Promise<Checked> {
  if (blocks === undefined) return checked
  if (checked instanceof Promise) return checked.then((result) => releasingIfInvalid(result, blocks))
  if (checked.error !== undefined) blocks.release()
  return checked
}
