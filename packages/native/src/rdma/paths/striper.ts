import { type Direction, performance, Queue, type TransferRange } from '@rdma-rpc/core'

export type Readiness = 'ready' | 'preparing' | 'unable'

/** A path, as the striper uses it. */
export interface Lane {
  readonly maxSliceBytes: number
  /** Starts to get what the lane needs for the range. `Striper.pump` follows once it is no longer preparing. */
  prepare(range: TransferRange): Readiness
  /**
   * Calls `onSent` when the slice has crossed, and resolves to true once its bytes are in place. False means that the
   * lane has failed and can no longer touch the slice, which another lane then repeats. A rejection fails the transfer.
   */
  carry(direction: Direction, slice: TransferRange, onSent: () => void): Promise<boolean>
}

export const minSliceBytes = 16 * 1024
/** What a lane gets until its rate is known. */
const firstSliceBytes = 32 * 1024
/** A shorter slice costs more processor time than it saves. A longer one hides a stall, and delays small calls. */
const shortestSliceMs = 0.05
const longestSliceMs = 100
const slicesInFlight = 3
/** Bounds tiny slices, and leaves a send queue slots for its binds. */
const mostSlices = 12
/** The weight that the earlier samples of a rate keep with each new one. */
const rateDecay = 0.8
/** A lane that has been passed over for this long is measured anew. */
const rateLifeMs = 5000
const pageBytes = 4096

interface Job {
  /** Pieces that wait, and slices that are under way. */
  parts: number
  failure: { error: unknown } | undefined
  resolve(): void
  reject(error: unknown): void
}

interface Piece {
  range: TransferRange
  readonly job: Job
}

/** What one lane has under way, and how fast it has been. */
class Load {
  bytes = 0
  slices = 0
  private sampledBytes = 0
  private sampledMs = 0
  /** When the lane last finished a slice, or stopped being idle. */
  private since = 0

  constructor(readonly lane: Lane) {}

  /** In bytes per millisecond. */
  get rate(): number | undefined {
    return this.sampledMs > 0 ? this.sampledBytes / this.sampledMs : undefined
  }

  get hasRoom(): boolean {
    return this.slices < mostSlices && this.bytes < slicesInFlight * this.mostBytes
  }

  get leastBytes(): number {
    return this.sliceOf((this.rate ?? 0) * shortestSliceMs)
  }

  get mostBytes(): number {
    const { rate } = this
    return this.sliceOf(rate === undefined ? firstSliceBytes : rate * longestSliceMs)
  }

  forgetOldRate(now: number): void {
    if (this.slices === 0 && now - this.since > rateLifeMs) this.sampledBytes = this.sampledMs = 0
  }

  onStarted(bytes: number): void {
    if (this.slices++ === 0) this.since = performance.now()
    this.bytes += bytes
  }

  onSent(bytes: number): void {
    const now = performance.now()
    this.slices--
    this.bytes -= bytes
    this.sampledBytes = this.sampledBytes * rateDecay + bytes
    this.sampledMs = this.sampledMs * rateDecay + (now - this.since)
    this.since = now
  }

  private sliceOf(bytes: number): number {
    return Math.min(Math.max(minSliceBytes, bytes - (bytes % pageBytes)), this.lane.maxSliceBytes)
  }
}

/** Cuts the transfers of one direction into slices, and shares them among lanes so that all lanes finish together. */
export class Striper {
  private loads: Load[] = []
  private readonly waiting = new Queue<Piece>()
  /** The slices of failed lanes, which go before those that wait. */
  private readonly repeats: Piece[] = []
  private waitingBytes = 0

  /** The first lane can carry every range, and is never removed. */
  constructor(
    private readonly direction: Direction,
    first: Lane,
  ) {
    this.addLane(first)
  }

  addLane(lane: Lane): void {
    this.loads.push(new Load(lane))
    this.pump()
  }

  removeLane(lane: Lane): void {
    this.loads = this.loads.filter((load) => load.lane !== lane)
    this.pump()
  }

  /** Settles only once no lane can touch any of the ranges. */
  run(ranges: readonly TransferRange[]): Promise<void> {
    return new Promise((resolve, reject) => {
      const job: Job = { parts: ranges.length, failure: undefined, resolve, reject }
      const now = performance.now()
      for (const load of this.loads) load.forgetOldRate(now)
      for (const range of ranges) {
        this.waiting.push({ range, job })
        this.waitingBytes += range.extent.byteLength
      }
      this.pump()
    })
  }

  /** Starts as many slices as the lanes have room for. */
  pump(): void {
    for (let piece = this.next(); piece !== undefined; piece = this.next()) {
      if (piece.job.failure !== undefined) {
        this.cut(piece, piece.range.extent.byteLength)
        endPart(piece.job)
        continue
      }
      const choice = this.choose(piece.range)
      if (choice === undefined) return
      void this.send(choice.load, this.cut(piece, choice.bytes), piece.job)
    }
  }

  private next(): Piece | undefined {
    return this.repeats.at(-1) ?? this.waiting.peek()
  }

  /**
   * A lane's share is what it can add to its load and still finish when all lanes together would. A lane whose share is
   * too small for a slice gets one only if no other would finish it sooner. A lane that is still preparing keeps its
   * share, but only until a ready lane has nothing left to do.
   */
  private choose(range: TransferRange): { load: Load; bytes: number } | undefined {
    const { byteLength } = range.extent
    const readiness = new Map(this.loads.map((load) => [load, load.lane.prepare(range)]))
    const able = this.loads.filter((load) => readiness.get(load) !== 'unable')
    const rates = able.flatMap(({ rate }) => rate ?? [])
    const meanRate = rates.length === 0 ? 1 : sum(rates) / rates.length
    const rateOf = (load: Load): number => load.rate ?? meanRate
    const leastOf = (load: Load): number => Math.min(load.leastBytes, byteLength)
    const finishOf = (load: Load): number => (load.bytes + leastOf(load)) / rateOf(load)
    const drainMs = (this.waitingBytes + sum(able.map(({ bytes }) => bytes))) / sum(able.map(rateOf))
    able.sort((one, other) => finishOf(one) - finishOf(other))
    const ready = able.filter((load) => readiness.get(load) === 'ready')
    for (const load of ready) {
      const share = drainMs * rateOf(load) - load.bytes
      const isSoonest = load === (load.slices === 0 ? ready : able)[0]
      if (!load.hasRoom || (share < leastOf(load) && !isSoonest)) continue
      const bytes = Math.min(Math.max(Math.ceil(share / pageBytes) * pageBytes, load.leastBytes), load.mostBytes)
      const takesRest = byteLength < bytes + minSliceBytes / 2 && byteLength <= load.lane.maxSliceBytes
      return { load, bytes: takesRest ? byteLength : Math.min(bytes, byteLength) }
    }
    return undefined
  }

  /** Takes the start of the next piece, as a part of its job. */
  private cut(piece: Piece, bytes: number): TransferRange {
    const { key, offset, extent } = piece.range
    this.waitingBytes -= bytes
    if (bytes === extent.byteLength) {
      if (this.repeats.pop() === undefined) this.waiting.shift()
      return piece.range
    }
    piece.job.parts++
    piece.range = { key, offset: offset + bytes, extent: extent.slice(bytes, extent.byteLength - bytes) }
    return { key, offset, extent: extent.slice(0, bytes) }
  }

  private async send(load: Load, slice: TransferRange, job: Job): Promise<void> {
    const bytes = slice.extent.byteLength
    let isSent = false
    const onSent = (): void => {
      isSent = true
      load.onSent(bytes)
      this.pump()
    }
    load.onStarted(bytes)
    try {
      if (await load.lane.carry(this.direction, slice, onSent)) return endPart(job)
      this.repeats.push({ range: slice, job })
      this.waitingBytes += bytes
    } catch (error) {
      job.failure ??= { error }
      endPart(job)
    }
    if (!isSent) load.onSent(bytes)
    this.pump()
  }
}

function endPart(job: Job): void {
  if (--job.parts > 0) return
  if (job.failure === undefined) job.resolve()
  else job.reject(job.failure.error)
}

function sum(numbers: number[]): number {
  return numbers.reduce((total, number) => total + number, 0)
}
