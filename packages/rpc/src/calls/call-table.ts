/** Ids stay below 2^30, so that they are small integers in every build of V8. */
const sequenceMask = 2 ** 29 - 1

/** The calls that this end has open, by id. An id's lowest bit tells which end opened the call; 0 and 1 name none. */
export class CallTable<Call extends { readonly id: number }> {
  size = 0
  private slots = new Array<Call | undefined>(16).fill(undefined)
  private sequence = 0

  constructor(private readonly sideBit: number) {}

  /** Follow it with `add` before any user code runs. */
  nextId(): number {
    if (this.size * 2 >= this.slots.length) this.grow()
    const { slots } = this
    let { sequence } = this
    do sequence = (sequence + 1) & sequenceMask
    while (sequence === 0 || slots[sequence & (slots.length - 1)] !== undefined)
    this.sequence = sequence
    return (sequence << 1) | this.sideBit
  }

  add(call: Call): void {
    this.slots[this.slotOf(call.id)] = call
    this.size++
  }

  get(id: number): Call | undefined {
    const call = this.slots[this.slotOf(id)]
    return call !== undefined && call.id === id ? call : undefined
  }

  remove(call: Call): boolean {
    const slot = this.slotOf(call.id)
    if (this.slots[slot] !== call) return false
    this.slots[slot] = undefined
    this.size--
    return true
  }

  all(): Call[] {
    return this.slots.filter((call) => call !== undefined)
  }

  private slotOf(id: number): number {
    return (id >> 1) & (this.slots.length - 1)
  }

  /** Ids that differ in their low bits still differ in one bit more, so nothing collides. */
  private grow(): void {
    const calls = this.all()
    this.slots = new Array<Call | undefined>(this.slots.length * 2).fill(undefined)
    for (const call of calls) this.slots[this.slotOf(call.id)] = call
  }
}
