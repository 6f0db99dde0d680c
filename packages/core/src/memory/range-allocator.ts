/** A cache line, and enough for every typed array and for atomics. */
const blockAlignment = 64

export function alignedSize(bytes: number): number {
  return Math.ceil(bytes / blockAlignment) * blockAlignment
}

export interface Range {
  readonly offset: number
  readonly size: number
}

/** How many ranges of a request's own size class are tried before a larger range is split. */
const closeFitTries = 8

/** Hands out aligned ranges of `capacity` bytes. Free ranges are kept by size class, and never touch one another. */
export class RangeAllocator {
  usedBytes = 0
  private readonly byStart = new Map<number, Range>()
  private readonly byEnd = new Map<number, Range>()
  private readonly classes: Set<Range>[]

  constructor(capacity: number) {
    this.classes = Array.from({ length: sizeClass(capacity) + 1 }, () => new Set())
    this.insert({ offset: 0, size: capacity })
  }

  /** Fails only if no free range is large enough. `atEdge` takes the end of a free range, unless that begins at 0. */
  take(bytes: number, atEdge = false): Range | undefined {
    const free = this.find(bytes)
    if (free === undefined) return undefined
    this.remove(free)
    const skipped = atEdge && free.offset > 0 ? Math.floor((free.size - bytes) / blockAlignment) * blockAlignment : 0
    const offset = free.offset + skipped
    // Only the last range of all can be shorter than the rounded size.
    const size = Math.min(free.size - skipped, alignedSize(bytes))
    if (skipped > 0) this.insert({ offset: free.offset, size: skipped })
    if (skipped + size < free.size) this.insert({ offset: offset + size, size: free.size - skipped - size })
    this.usedBytes += size
    return { offset, size }
  }

  hasRoom(bytes: number): boolean {
    return this.find(bytes) !== undefined
  }

  give({ offset, size }: Range): void {
    const before = this.byEnd.get(offset)
    const after = this.byStart.get(offset + size)
    if (before !== undefined) this.remove(before)
    if (after !== undefined) this.remove(after)
    this.insert({ offset: before?.offset ?? offset, size: (before?.size ?? 0) + size + (after?.size ?? 0) })
    this.usedBytes -= size
  }

  private find(bytes: number): Range | undefined {
    const own = sizeClass(bytes)
    let found = this.firstFit(own, bytes, closeFitTries)
    for (let larger = own + 1; found === undefined && larger < this.classes.length; larger++) {
      found = this.firstFit(larger, bytes, 1)
    }
    return found ?? this.firstFit(own, bytes, Infinity)
  }

  private firstFit(index: number, bytes: number, tries: number): Range | undefined {
    const ranges = this.classes[index]
    if (ranges === undefined || ranges.size === 0) return undefined
    let tried = 0
    for (const range of ranges) {
      if (range.size >= bytes) return range
      if (++tried === tries) break
    }
    return undefined
  }

  private insert(range: Range): void {
    this.byStart.set(range.offset, range)
    this.byEnd.set(range.offset + range.size, range)
    this.classes[sizeClass(range.size)]?.add(range)
  }

  private remove(range: Range): void {
    this.byStart.delete(range.offset)
    this.byEnd.delete(range.offset + range.size)
    this.classes[sizeClass(range.size)]?.delete(range)
  }
}

/** Every size of a class is larger than all sizes of the classes below. */
function sizeClass(bytes: number): number {
  const units = Math.ceil(bytes / blockAlignment)
  return 32 - Math.clz32(Math.min(units, 2 ** 31))
}
