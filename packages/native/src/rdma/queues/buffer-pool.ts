import { type ByteView, RpcError } from '@rdma-rpc/core'
import type { RegionHandle } from '../../verbs/base/bindings.js'
import { isLockedMemoryShort, type OptionalPins, sweepLater } from '../optional-pins.js'

/** Registered memory, for local access only. */
export interface PinnedMemory {
  readonly memory: ByteView
  readonly region: RegionHandle
  readonly lkey: number
  unpin(): void
}

/** The buffers of one registration. */
class Segment {
  /** While it is retired, its buffers gather here and are not handed out. */
  parked: MessageBuffer[] | undefined = undefined
  idleSweeps = 0

  constructor(
    readonly pinned: PinnedMemory,
    readonly size: number,
  ) {}
}

export class MessageBuffer {
  readonly memory: ByteView
  readonly lkey: number
  /** Of a send buffer: its SENDs that have not completed. */
  sends = 0
  /** Of a receive buffer: how many receives its queue had posted before it, and then the length of its batch. */
  sequence = 0
  length = 0

  constructor(
    readonly segment: Segment,
    /** Into `memory` and into the region. */
    readonly offset: number,
  ) {
    this.memory = segment.pinned.memory
    this.lkey = segment.pinned.lkey
  }
}

/** Growing by an eighth keeps both the number of regions and the unused memory small. */
const growthShift = 3
const mostGrowthBytes = 4 * 1024 * 1024
/** A connection that is busy every few seconds should not pay for a registration each time. */
const sweepsBeforeUnpinning = 3

/**
 * Registered buffers of one size, in one protection domain. Its users reserve a number of them, and can then take that
 * many at any time. It pins more as reservations grow, and unpins its newest segments once they are not needed.
 */
export class BufferPool implements OptionalPins {
  /** Called while locked memory is short, and retired segments stay pinned for buffers that are still out. */
  onBuffersWanted: () => void = () => {}
  /** Oldest first. The first `activeCount` cover what is reserved, and the rest are retired. */
  private segments: Segment[] = []
  private activeCount = 0
  private capacity = 0
  private reserved = 0
  /** Last in, first out, so that a buffer is reused while it is in the cache. */
  private free: MessageBuffer[] = []
  private growing: Promise<void> | undefined = undefined
  private isClosed = false

  constructor(
    readonly slotBytes: number,
    private readonly maxRegionBytes: number,
    private readonly pin: (bytes: number) => Promise<PinnedMemory>,
  ) {}

  /** Rejects, and reserves nothing, if the memory cannot be pinned. */
  async reserve(count: number): Promise<void> {
    while (!this.activate(this.reserved + count)) {
      if (this.isClosed) throw new RpcError('UNAVAILABLE', 'The connection was closed.')
      this.growing ??= this.grow(this.reserved + count - this.capacity).finally(() => {
        this.growing = undefined
      })
      await this.growing.catch((thrown) => {
        this.release(0)
        throw thrown
      })
    }
    this.reserved += count
  }

  /** For buffers that are out already, and that no reservation covers any more. `reserve` makes up for them. */
  charge(count: number): void {
    this.reserved += count
    this.activate(this.reserved)
  }

  /** Undoes `reserve` or `charge`. */
  release(count: number): void {
    this.reserved -= count
    for (let last = this.segments[this.activeCount - 1]; last && this.capacity - last.size >= this.reserved; ) {
      this.retire(last)
      last = this.segments[this.activeCount - 1]
    }
  }

  /** Undefined only for a caller that has more than it reserved. */
  take(): MessageBuffer | undefined {
    return this.free.pop()
  }

  give(buffer: MessageBuffer): void {
    ;(buffer.segment.parked ?? this.free).push(buffer)
  }

  sweep(isShort: boolean): boolean {
    const retired = this.segments.splice(this.activeCount)
    for (const segment of retired) {
      const isDue = isShort || ++segment.idleSweeps >= sweepsBeforeUnpinning
      if (isDue && segment.parked?.length === segment.size) segment.pinned.unpin()
      else this.segments.push(segment)
    }
    const hasRetired = this.segments.length > this.activeCount
    if (hasRetired && isShort) this.onBuffersWanted()
    return hasRetired
  }

  /** Call it once no queue has any of its buffers. */
  close(): void {
    this.isClosed = true
    for (const { pinned } of this.segments) pinned.unpin()
    this.segments = []
    this.free = []
    this.activeCount = 0
    this.capacity = 0
  }

  /** Brings retired segments back until there are `wanted` buffers. Returns whether there are. */
  private activate(wanted: number): boolean {
    while (this.capacity < wanted) {
      const segment = this.segments[this.activeCount]
      if (segment === undefined) return false
      for (const buffer of segment.parked ?? []) this.free.push(buffer)
      segment.parked = undefined
      this.activeCount++
      this.capacity += segment.size
    }
    return true
  }

  private retire(segment: Segment): void {
    segment.parked = this.free.filter((buffer) => buffer.segment === segment)
    segment.idleSweeps = 0
    this.free = this.free.filter((buffer) => buffer.segment !== segment)
    this.activeCount--
    this.capacity -= segment.size
    sweepLater(this)
  }

  private async grow(shortage: number): Promise<void> {
    const { slotBytes } = this
    const step = isLockedMemoryShort()
      ? 0
      : Math.min(this.capacity >> growthShift, Math.floor(mostGrowthBytes / slotBytes))
    const size = Math.min(Math.max(shortage, step), Math.floor(this.maxRegionBytes / slotBytes))
    const pinned = await this.pin(size * slotBytes)
    if (this.isClosed) return pinned.unpin()
    const segment = new Segment(pinned, size)
    segment.parked = Array.from({ length: size }, (_, index) => new MessageBuffer(segment, index * slotBytes))
    this.segments.push(segment)
    // Whoever waits for it may have found room meanwhile.
    sweepLater(this)
  }
}
