const slotBits = 8
export const cellsToEarnCode = 4096
const highestPrice = cellsToEarnCode << 12

/**
 * Generated code for the lists of keys that peers repeat. A list earns its code with the cells that were read without,
 * which pay for compiling it, and other lists in its slot take as much away. So keys that vary are never compiled. Each
 * time the price of the slot doubles, so a peer cannot keep the compiler busy.
 */
export class ShapeCache<Code> {
  private readonly codes = new Array<Code | undefined>(1 << slotBits).fill(undefined)
  private readonly prices = new Int32Array(1 << slotBits).fill(cellsToEarnCode)
  private readonly paid = new Int32Array(1 << slotBits)
  private readonly payers = new Int32Array(1 << slotBits)

  /** The code may be for other keys in the same slot, so it must check them. */
  get(slot: number): Code | undefined {
    return this.codes[slot]
  }

  /** `keysHash` is of all the keys. Returns whether they have earned code, which the caller then `set`s. */
  pay(slot: number, keysHash: number, cells: number): boolean {
    const before = this.paid[slot] as number
    if (before <= 0) this.payers[slot] = keysHash
    const paid = this.payers[slot] === keysHash ? before + cells : before - cells
    const price = this.prices[slot] as number
    this.paid[slot] = paid < price ? paid : 0
    if (paid < price) return false
    this.prices[slot] = Math.min(2 * price, highestPrice)
    return true
  }

  set(slot: number, code: Code | undefined): void {
    this.codes[slot] = code
  }
}

export function shapeSlotOf(hash: number): number {
  return Math.imul(hash, 0x9e3779b1) >>> (32 - slotBits)
}
