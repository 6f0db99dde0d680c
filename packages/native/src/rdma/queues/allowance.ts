import { isLockedMemoryShort } from '../optional-pins.js'
import type { BufferPool } from './buffer-pool.js'

/** 1 MiB of default buffers: far more than one thread works through in a round trip. */
const lendableBuffers = 128

/** Bounds what the connections of one device and thread borrow in one direction, and divides it among them. */
export class Lender {
  available = lendableBuffers
  borrowers = 0

  get fairShare(): number {
    return Math.max(1, Math.floor(lendableBuffers / this.borrowers))
  }
}

/** How many buffers a connection may use in one direction: its guarantee, and a loan while that is too few. */
export class Allowance {
  /** What it may use now. It can be using more for a while after this has fallen. */
  size: number
  /** Reserved in the pool, beyond the guarantee. */
  loan = 0
  private state: 'content' | 'borrower' | 'closed' = 'content'
  private wasShort = false
  /** From the start of a loan until it is granted or, if it is refused, until the next sweep. */
  private isAsking = false

  /** The caller has reserved the guarantee. */
  constructor(
    private readonly pool: BufferPool,
    private readonly lender: Lender,
    private readonly guarantee: number,
    private readonly most: number,
  ) {
    this.size = guarantee
  }

  get isBorrowing(): boolean {
    return this.state === 'borrower'
  }

  /** For when it has proved too small. If it grows, `onGrown` follows in a later microtask. */
  borrow(onGrown: () => void): void {
    if (this.guarantee === this.most || this.state === 'closed' || isLockedMemoryShort()) return
    this.wasShort = true
    if (this.state === 'content') this.lender.borrowers++
    this.state = 'borrower'
    const wanted = Math.min(this.fairSize, this.guarantee + this.loan + this.lender.available)
    if (wanted > this.size && !this.isAsking) void this.growTo(wanted, onGrown)
  }

  /** Shrinks it unless it has been too small since the last sweep, and repays what is then not in use. */
  sweep(inUse: number, isIdle: boolean): void {
    if (this.state !== 'borrower') return
    const kept = this.wasShort ? this.size : isIdle ? 0 : this.size >> 1
    this.size = Math.max(this.guarantee, Math.min(kept, this.fairSize))
    this.repay(this.guarantee + this.loan - Math.max(this.size, inUse))
    if (this.loan === 0 && !this.wasShort) this.stopBorrowing('content')
    this.wasShort = false
    this.isAsking = false
  }

  /** Falls back to the guarantee, and repays what is not in use. */
  giveWay(inUse: number): void {
    this.wasShort = false
    this.sweep(inUse, true)
  }

  /** The guarantee stays reserved. */
  close(): void {
    this.repay(this.loan)
    this.stopBorrowing('closed')
  }

  private get fairSize(): number {
    return Math.min(this.most, this.guarantee + this.lender.fairShare)
  }

  private async growTo(size: number, onGrown: () => void): Promise<void> {
    const count = Math.max(0, size - this.guarantee - this.loan)
    this.isAsking = true
    this.lender.available -= count
    try {
      await this.pool.reserve(count)
    } catch {
      // At the limit on locked memory a connection gets by with its guarantee.
      this.lender.available += count
      return
    }
    this.loan += count
    this.isAsking = false
    // It may have closed or gone idle while the memory was pinned.
    if (this.state !== 'borrower') return this.repay(count)
    this.size = Math.min(this.most, this.guarantee + this.loan)
    onGrown()
  }

  private repay(count: number): void {
    if (count <= 0) return
    this.loan -= count
    this.lender.available += count
    this.pool.release(count)
  }

  private stopBorrowing(state: 'content' | 'closed'): void {
    if (this.state === 'borrower') this.lender.borrowers--
    this.state = state
  }
}
