import { patienceMs } from './intake-queue.js'

/** Inputs that are together at most this share of the largest are negligible beside it. */
const negligibleShare = 1 / 4

/** What one call's input takes of a pool. */
export class InputAccount {
  bytes = 0
  isWaiting = false
}

/** Decides how much of a pool the inputs of calls must leave free, so that their handlers can allocate and finish. */
export class InputReserve {
  private totalBytes = 0
  private recentBytes = 0
  private readonly accounts = new Set<InputAccount>()
  /** The accounts that have not held their input for long, oldest first, with the time at which they began. */
  private readonly recent = new Map<InputAccount, number>()
  /** Undefined if it has to be looked for. */
  private largest: InputAccount | undefined = undefined

  constructor(private readonly poolBytes: number) {}

  /** The free range with which all handlers can allocate at once. A lone call needs none: waiting gains it nothing. */
  fullBytes(account: InputAccount, bytes: number): number {
    return account.bytes === this.totalBytes ? 0 : this.totalBytes + bytes
  }

  /** The free range with which handlers can allocate one after another, the largest input's last. */
  reducedBytes(account: InputAccount, bytes: number, now: number): number {
    const ownBytes = account.bytes + bytes
    const largestBytes = Math.max(this.findLargest().bytes, ownBytes)
    const othersBytes = this.totalBytes + bytes - largestBytes
    if (othersBytes <= negligibleShare * largestBytes) return othersBytes
    this.forgetOlderThan(now - patienceMs)
    // An input that has been held for long, as by a stream, may stay for good. So it no longer counts in full.
    const recentBytes = this.recentBytes - (this.recent.has(account) ? account.bytes : 0)
    const forRecent = recentBytes === 0 ? 0 : recentBytes + ownBytes
    // No handler can count on matching an input of over half the pool, so such a call finishes without room.
    if (2 * ownBytes > this.poolBytes) return forRecent
    return Math.max(forRecent, Math.min(othersBytes, Math.max(2 * largestBytes, this.poolBytes / 4)))
  }

  add(account: InputAccount, bytes: number, now: number): void {
    if (account.bytes === 0) {
      this.accounts.add(account)
      this.recent.set(account, now)
    }
    this.charge(account, bytes)
    if (this.largest !== undefined && account.bytes >= this.largest.bytes) this.largest = account
  }

  remove(account: InputAccount, bytes: number): void {
    this.charge(account, -bytes)
    if (account === this.largest) this.largest = undefined
    if (account.bytes > 0) return
    this.accounts.delete(account)
    this.recent.delete(account)
  }

  private charge(account: InputAccount, bytes: number): void {
    account.bytes += bytes
    this.totalBytes += bytes
    if (this.recent.has(account)) this.recentBytes += bytes
  }

  private findLargest(): InputAccount {
    if (this.largest !== undefined) return this.largest
    let largest = new InputAccount()
    for (const account of this.accounts) if (account.bytes >= largest.bytes) largest = account
    this.largest = largest
    return largest
  }

  private forgetOlderThan(time: number): void {
    for (const [account, since] of this.recent) {
      if (since > time) return
      this.recent.delete(account)
      this.recentBytes -= account.bytes
    }
  }
}
