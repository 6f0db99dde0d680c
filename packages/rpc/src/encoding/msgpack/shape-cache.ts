const slotBits = 8
export const cellsToEarnCode = 4096
const highestPrice = cellsToEarnCode << 12

/**
 * Generated code for the lists of keys that peers repeat. A list earns its code with the cells that were read without,
 * which pay for compiling it. Each time the price of its slot doubles, so lists that never recur waste little.
 */
export class ShapeCache<Code> {
  private readonly codes = new Array<Code | undefined>(1 << slotBits).fill(undefined)
  private readonly prices = new Int32Array(1 << slotBits).fill(cellsToEarnCode)
  private readonly paid = new Int32Array(1 << slotBits)

  /** It may be for other keys of the same hash, so it must check them. */
  get(hash: number): Code | undefined {
    return this.codes[slotOf(hash)]
  }

  /** Returns whether these cells have earned code, which the caller then `set`s. */
  pay(hash: number, cells: number): boolean {
    const slot = slotOf(hash)
    const price = this.prices[slot] as number
    const paid = (this.paid[slot] as number) + cells
    this.paid[slot] = paid < price ? paid : 0
    if (paid < price) return false
    this.prices[slot] = Math.min(2 * price, highestPrice)
    return true
  }

  set(hash: number, code: Code | undefined): void {
    this.codes[slotOf(hash)] = code
  }
}

function slotOf(hash: number): number {
  return Math.imul(hash, 0x9e3779b1) >>> (32 - slotBits)
}
