import {
  Cancellation,
  checkCancellable,
  type Direction,
  type Hold,
  holdSpan,
  RpcError,
  type TransferRange,
  toRpcError,
} from '@rdma-rpc/core'
import type { Cancellable } from '../api/calls.js'
import { fromCall } from '../support/nested-errors.js'
import type { ChunkScheduler, ChunkSource } from './chunk-scheduler.js'
import { checkOpen } from './host.js'
import type { PeerGrants } from './peer-grants.js'
import { type Granted, type Reach, revoked } from './region.js'
import { checkTarget } from './target.js'

/** Bounds the time that a batch of tiny ranges takes from the event loop. */
const maxRanges = 1024

interface GrantedRange extends TransferRange {
  readonly key: Granted
}

/** Either side is one region or span, or a list of them. */
export function transfer(
  grants: PeerGrants,
  direction: Direction,
  regions: unknown,
  spans: unknown,
  options: Cancellable | undefined,
): Promise<void> {
  return new Promise((resolve, reject) => {
    if (options !== undefined) checkCancellable(`${direction}()`, options)
    const access = direction === 'read' ? 'r' : 'w'
    const check = (region: unknown): Reach => checkTarget(grants.host, region, access, direction)
    const remotes = Array.isArray(regions) ? Array.from(regions, check) : [check(regions)]
    checkOpen(grants.host, direction)
    new Transfer(grants, direction, remotes, resolve, reject).start(spans, options)
  })
}

/**
 * Moves regions to or from local spans, a chunk at each turn. A failure is reported at once, but chunks under way
 * cannot be stopped: the spans stay held, and the grants in use, until the link has finished the last of them.
 */
class Transfer implements ChunkSource {
  private holds: Hold[] = []
  private readonly scheduler: ChunkScheduler
  private cancellation: Cancellation | undefined = undefined
  private hasFailed = false
  private chunksUnderWay = 0
  private readonly byteLength: number
  private unstartedBytes = 0
  /** Where the next chunk starts, on each side. */
  private spanIndex = 0
  private spanOffset = 0
  private remoteIndex = 0
  private remoteOffset = 0

  constructor(
    private readonly grants: PeerGrants,
    private readonly direction: Direction,
    private readonly remotes: readonly Reach[],
    private readonly resolve: () => void,
    private readonly reject: (error: RpcError) => void,
  ) {
    this.scheduler = grants.schedulerFor(direction)
    for (const { byteLength } of remotes) this.unstartedBytes += byteLength
    this.byteLength = this.unstartedBytes
  }

  start(spans: unknown, options: Cancellable | undefined): void {
    const { direction } = this
    try {
      const what = direction === 'read' ? 'The span to read into' : 'The span to write from'
      const onRelease = (): void =>
        this.fail(new RpcError('FAILED_PRECONDITION', `${what} was released, or its pool closed, during the transfer.`))
      // `push` reserves room for 17.
      if (Array.isArray(spans)) for (const span of spans) this.holds.push(holdSpan(span, what, onRelease))
      else this.holds = [holdSpan(spans, what, onRelease)]
      this.checkLengths()
      if (options) this.cancellation = new Cancellation(`The ${direction}`, this).watch(options)
    } catch (error) {
      this.fail(error)
    }
    if (this.hasChunksLeft) this.scheduler.add(this)
    else this.endIfDone()
  }

  onCancelled(error: RpcError): void {
    this.fail(error)
  }

  takeTurn(): boolean {
    if (this.hasFailed) return false
    const unstartedBytes = this.unstartedBytes
    const ranges = this.cutChunk()
    if (ranges.some(isRevoked)) this.fail(revoked())
    else {
      const moving = this.grants.host.link.transfer(this.direction, ranges, this.byteLength)
      if (moving === undefined) this.endIfDone()
      else this.awaitChunk(moving, ranges, unstartedBytes - this.unstartedBytes)
    }
    return this.hasChunksLeft
  }

  private get hasChunksLeft(): boolean {
    return !this.hasFailed && this.unstartedBytes > 0
  }

  private checkLengths(): void {
    const localBytes = this.holds.reduce((sum, hold) => sum + hold.extent.byteLength, 0)
    const remoteBytes = this.unstartedBytes
    if (localBytes === remoteBytes) return
    const theyHave = this.remotes.length === 1 ? 'the region has' : 'the regions have'
    throw new RpcError(
      localBytes > remoteBytes ? 'OUT_OF_RANGE' : 'INVALID_ARGUMENT',
      `Cannot ${this.direction} ${localBytes} bytes: ${theyHave} ${remoteBytes}. Use subspan() to give both sides one length.`,
    )
  }

  private cutChunk(): GrantedRange[] {
    const { link } = this.grants.host
    const ranges = [this.cutRange(link.chunkBytes)]
    let roomBytes = link.chunkBytes - (ranges[0] as TransferRange).extent.byteLength
    while (roomBytes > 0 && this.unstartedBytes > 0 && ranges.length < maxRanges) {
      const range = this.cutRange(roomBytes)
      roomBytes -= range.extent.byteLength
      ranges.push(range)
    }
    return ranges
  }

  /** The longest range that is contiguous on both sides. */
  private cutRange(maxBytes: number): GrantedRange {
    let { extent } = this.holds[this.spanIndex] as Hold
    while (this.spanOffset === extent.byteLength) {
      extent = (this.holds[++this.spanIndex] as Hold).extent
      this.spanOffset = 0
    }
    let remote = this.remotes[this.remoteIndex] as Reach
    while (this.remoteOffset === remote.byteLength) {
      remote = this.remotes[++this.remoteIndex] as Reach
      this.remoteOffset = 0
    }
    const bytes = Math.min(extent.byteLength - this.spanOffset, remote.byteLength - this.remoteOffset, maxBytes)
    if (bytes < extent.byteLength) extent = extent.slice(this.spanOffset, bytes)
    const range = { key: remote.granted, offset: remote.offset + this.remoteOffset, extent }
    this.spanOffset += bytes
    this.remoteOffset += bytes
    this.unstartedBytes -= bytes
    return range
  }

  private awaitChunk(moving: Promise<void>, ranges: readonly GrantedRange[], bytes: number): void {
    this.chunksUnderWay++
    this.scheduler.onChunkStarted(bytes)
    for (const { key } of ranges) this.grants.enter(key)
    moving.then(
      () => this.onChunkEnded(ranges, bytes),
      (error) => {
        this.fail(error)
        this.onChunkEnded(ranges, bytes)
      },
    )
  }

  private onChunkEnded(ranges: readonly GrantedRange[], bytes: number): void {
    this.chunksUnderWay--
    // The next chunks start first, so that a closing connection does not look idle between two.
    this.scheduler.onChunkEnded(bytes)
    for (const { key } of ranges) this.grants.leave(key)
    this.endIfDone()
  }

  private fail(thrown: unknown): void {
    const error = toRpcError(thrown, 'INTERNAL', `Cannot ${this.direction}`)
    this.hasFailed = true
    this.cancellation?.stop()
    // A handler's caller may learn what is wrong with the region that it sent, but not about other connections.
    this.reject(error.code === 'UNAVAILABLE' ? fromCall(error) : error)
    this.endIfDone()
  }

  private endIfDone(): void {
    if (this.chunksUnderWay > 0 || this.hasChunksLeft) return
    this.cancellation?.stop()
    for (const hold of this.holds) hold.end()
    this.resolve()
  }
}

function isRevoked({ key }: GrantedRange): boolean {
  return key.isRevoked
}
