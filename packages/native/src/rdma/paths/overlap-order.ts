import type { Direction, RemoteKey, Slab, TransferRange } from '@rdma-rpc/core'

/** Bounds around the memory that an operation touches at one end. */
class Bounds {
  private start = Infinity
  private end = -Infinity

  constructor(private readonly isWritten: boolean) {}

  cover(start: number, byteLength: number): void {
    this.start = Math.min(this.start, start)
    this.end = Math.max(this.end, start + byteLength)
  }

  clashesWith(other: Bounds): boolean {
    return (this.isWritten || other.isWritten) && this.start < other.end && other.start < this.end
  }
}

export interface Footprint {
  readonly remote: Bounds
  readonly local: ReadonlyMap<Slab, Bounds>
}

export function footprintOf(direction: Direction, ranges: readonly TransferRange[]): Footprint {
  const remote = new Bounds(direction === 'write')
  const local = new Map<Slab, Bounds>()
  for (const { key, offset, extent } of ranges) {
    const bounds = local.get(extent.slab) ?? new Bounds(direction === 'read')
    local.set(extent.slab, bounds)
    bounds.cover(extent.offset, extent.byteLength)
    remote.cover(Number(key.addr) + offset, extent.byteLength)
  }
  return { remote, local }
}

export function footprintOfAtomic({ addr }: RemoteKey): Footprint {
  const remote = new Bounds(true)
  remote.cover(Number(addr), 8)
  return { remote, local: new Map() }
}

interface Operation extends Footprint {
  readonly outcome: Promise<unknown>
}

/**
 * Starts operations on the same memory in the order in which they came, as one queue pair does. Without it a slice of a
 * cancelled transfer, on a slow or failed path, could land on top of the transfer that has reused its memory.
 */
export class OverlapOrder {
  private readonly spread = new Set<Operation>()
  /** These can be very many, and are never compared with each other: the first path's send queue keeps their order. */
  private readonly onFirstPath = new Set<Operation>()
  /** While operations for the first path wait, it resolves once the last of them has started. */
  private lastStart: Promise<void> | undefined = undefined

  run<T>(footprint: Footprint, isSpread: boolean, start: () => Promise<T>): Promise<T> {
    const earlier = outcomesOfClashes(footprint, this.spread)
    const outcome = isSpread
      ? startAfter(earlier.concat(outcomesOfClashes(footprint, this.onFirstPath)), start)
      : this.startInTurn(earlier, start)
    const unfinished = isSpread ? this.spread : this.onFirstPath
    const operation = { ...footprint, outcome }
    const forget = (): void => void unfinished.delete(operation)
    unfinished.add(operation)
    outcome.then(forget, forget)
    return outcome
  }

  private startInTurn<T>(earlier: Promise<unknown>[], start: () => Promise<T>): Promise<T> {
    if (earlier.length === 0 && this.lastStart === undefined) return start()
    const turn = Promise.allSettled([...earlier, this.lastStart])
    const outcome = turn.then(start)
    const started: Promise<void> = turn.then(() => {
      if (this.lastStart === started) this.lastStart = undefined
    })
    this.lastStart = started
    return outcome
  }
}

function startAfter<T>(earlier: Promise<unknown>[], start: () => Promise<T>): Promise<T> {
  return earlier.length === 0 ? start() : Promise.allSettled(earlier).then(start)
}

function outcomesOfClashes(footprint: Footprint, operations: Set<Operation>): Promise<unknown>[] {
  const outcomes: Promise<unknown>[] = []
  for (const other of operations) if (clash(footprint, other)) outcomes.push(other.outcome)
  return outcomes
}

function clash(one: Footprint, other: Footprint): boolean {
  if (one.remote.clashesWith(other.remote)) return true
  for (const [slab, bounds] of one.local) if (other.local.get(slab)?.clashesWith(bounds)) return true
  return false
}
