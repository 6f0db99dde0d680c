/** Ids stay below this, so that they are small integers in every build of V8. */
const idLimit = 2 ** 30

/**
 * Short-lived entries by id. A Map that is emptied and filled again and again keeps allocating tables, each linked from
 * the last, and so drags its dead entries into the old generation. Ids that count up each find a slot here instead.
 */
export class IdTable<Entry extends { readonly id: number }> {
  size = 0
  private slots: (Entry | undefined)[] = [undefined, undefined]
  /** Entries whose slot was taken, so that no choice of ids can make the table slow or large. */
  private overflow: Map<number, Entry> | undefined = undefined
  private sequence = 0

  /** `sharedBits` is how many of the lowest bits all ids have in common. */
  constructor(private readonly sharedBits = 0) {}

  /** For a table that chooses its own ids: the next whose slot is free, with zeros as its shared bits. Never 0. */
  nextId(): number {
    while (this.slots.length < 16 || (this.size + 1) * 2 > this.slots.length) this.grow()
    const { slots, sharedBits } = this
    let { sequence } = this
    do sequence = (sequence + 1) & ((idLimit >> sharedBits) - 1)
    while (sequence === 0 || slots[sequence & (slots.length - 1)] !== undefined)
    this.sequence = sequence
    return sequence << sharedBits
  }

  get(id: number): Entry | undefined {
    const entry = this.slots[this.slotOf(id)]
    return entry !== undefined && entry.id === id ? entry : this.overflow?.get(id)
  }

  /** Its id must not be in the table. */
  add(entry: Entry): void {
    if (++this.size * 2 > this.slots.length) this.grow()
    this.place(entry)
  }

  delete(id: number): boolean {
    const slot = this.slotOf(id)
    if (this.slots[slot]?.id === id) this.slots[slot] = undefined
    else if (this.overflow?.delete(id) !== true) return false
    else if (this.overflow.size === 0) this.overflow = undefined
    this.size--
    return true
  }

  /** A copy, in no particular order. */
  all(): Entry[] {
    return [...this.slots.filter((entry) => entry !== undefined), ...(this.overflow?.values() ?? [])]
  }

  private slotOf(id: number): number {
    return (id >> this.sharedBits) & (this.slots.length - 1)
  }

  private place(entry: Entry): void {
    const slot = this.slotOf(entry.id)
    if (this.slots[slot] === undefined) this.slots[slot] = entry
    else {
      this.overflow ??= new Map()
      this.overflow.set(entry.id, entry)
    }
  }

  private grow(): void {
    const entries = this.all()
    this.slots = new Array<Entry | undefined>(this.slots.length * 2).fill(undefined)
    this.overflow = undefined
    for (const entry of entries) this.place(entry)
  }
}
