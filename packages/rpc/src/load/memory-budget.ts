import { formatBytes, RpcError, setImmediate, setTimeout } from '@rdma-rpc/core'
import { HeapGauge } from './heap-gauge.js'

/** What a connection may hold however full the budget is, so that small calls, cancels and pings get through. */
const floorBytes = 64 * 1024
const stallCheckMs = 1000

/** A connection, as the budget sees it when it has to free memory. */
export interface AccountHolder {
  readonly account: MemoryAccount
  readonly unsentBytes: number
  /** Whether the peer has taken none of them since this was last asked. */
  hasStalled(): boolean
  /** `reason` completes "Dropping a connection that". */
  drop(error: RpcError, reason: string): void
}

/**
 * The bytes that a server holds for its peers. It has three levels, a sixteenth of the budget apart. From `maxBytes`
 * on, new work is refused to the connections that hold most. From `ceilingBytes` on, so is what was promised before,
 * such as items within their window. At `lastBytes` even idle connections are refused, and a one-way message, which
 * cannot be refused, costs the largest holder its connection.
 */
export class MemoryBudget {
  usedBytes = 0
  readonly ceilingBytes: number
  readonly lastBytes: number
  readonly heap = new HeapGauge()
  readonly holders = new Set<AccountHolder>()
  /** Told once, when the budget has room again. */
  readonly waiters = new Set<{ onRoom(): void }>()
  private timer: NodeJS.Timeout | undefined = undefined

  constructor(
    readonly maxBytes: number,
    maxMessageBytes: number,
  ) {
    this.ceilingBytes = maxBytes * (18 / 16)
    // One call's input and reply may pass any budget, and must not shut the others out.
    this.lastBytes = Math.max(maxBytes * (19 / 16), maxBytes + 2 * maxMessageBytes)
  }

  /** What one connection may hold while the budget is used up. The fuller it gets, the fewer connections are below. */
  get shareBytes(): number {
    if (this.usedBytes >= this.lastBytes) return 0
    return Math.max((this.maxBytes * (17 / 16) - this.usedBytes) / 2, floorBytes)
  }

  exhausted(): RpcError {
    return new RpcError(
      'RESOURCE_EXHAUSTED',
      `Calls fill the server's ${formatBytes(this.maxBytes)} for them, or its heap, and this connection is among those that hold most. Try again later, or raise its maxMemoryBytes or --max-old-space-size.`,
    )
  }

  /** Refusals stop the growth. Only dropping a peer frees what it will never read. */
  watchForStalls(): void {
    this.timer ??= setTimeout(() => this.dropStalled(), stallCheckMs).unref()
  }

  /** In a later turn, because memory is given back in the middle of sending and receiving. */
  wakeWaiters(): void {
    const waiters = [...this.waiters]
    this.waiters.clear()
    setImmediate(() => {
      for (const waiter of waiters) waiter.onRoom()
    })
  }

  /** Counts `bytes` as `account`'s, which also loses a tie. Returns whether that account's connection is left. */
  dropLargest(account: MemoryAccount, bytes: number): boolean {
    const sizeOf = (holder: AccountHolder): number =>
      holder.account.heldBytes + (holder.account === account ? bytes + 1 : 0)
    let largest: AccountHolder | undefined
    for (const holder of this.holders) if (largest === undefined || sizeOf(holder) > sizeOf(largest)) largest = holder
    largest?.drop(this.exhausted(), 'holds most of the memory budget')
    return largest?.account !== account
  }

  private dropStalled(): void {
    this.timer = undefined
    const stalled = [...this.holders].filter((holder) => holder.hasStalled() && holder.unsentBytes > floorBytes)
    for (const holder of stalled.sort((a, b) => b.unsentBytes - a.unsentBytes)) {
      if (this.usedBytes <= this.maxBytes) return
      holder.drop(this.exhausted(), 'does not read what it has asked for')
    }
    if (this.usedBytes > this.maxBytes) this.watchForStalls()
  }
}

/** One connection's part of the budget. It outlives the connection, for as long as its handlers do. */
export class MemoryAccount {
  heldBytes = 0

  constructor(readonly budget: MemoryBudget) {}

  /** Negative to give back. */
  add(bytes: number): void {
    const { budget } = this
    this.heldBytes += bytes
    budget.usedBytes += bytes
    if (bytes > 0) budget.heap.safeBytes -= bytes
    if (budget.usedBytes >= budget.maxBytes) budget.watchForStalls()
    else if (budget.waiters.size > 0) budget.wakeWaiters()
  }

  /**
   * The last resort, before more bytes of a one-way message are added. Returns false if it has closed this connection.
   * The connection's own memory does not count, as its window bounds that. A modest connection is spared for longer,
   * since the handlers of a dropped one take time to finish.
   */
  makeRoom(bytes: number): boolean {
    const { budget, heldBytes } = this
    const limitBytes = heldBytes + bytes > floorBytes ? budget.lastBytes : budget.lastBytes * 1.25
    return budget.usedBytes - heldBytes < limitBytes || budget.dropLargest(this, bytes)
  }

  /**
   * For new work, of which `countedBytes` have been added already. Anything goes while the rest is within the budget,
   * so that one message of any size can get through.
   */
  admits(bytes: number, countedBytes = 0): boolean {
    const { budget } = this
    const otherBytes = budget.usedBytes - countedBytes
    if (otherBytes >= budget.maxBytes) return this.heldBytes + bytes <= budget.shareBytes
    return !budget.heap.isFilledBy(otherBytes) || this.heldBytes + bytes <= floorBytes || budget.maxBytes === Infinity
  }

  /** The same for what the peer was entitled to send, or has asked for. */
  accepts(bytes: number, countedBytes = 0): boolean {
    const { budget } = this
    return budget.usedBytes - countedBytes < budget.ceilingBytes || this.heldBytes + bytes <= budget.shareBytes
  }
}
