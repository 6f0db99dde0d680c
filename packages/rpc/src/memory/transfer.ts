import { Cancellation, checkCancellable, type Extent, type Hold, holdSpan, RpcError, toRpcError } from '@rdma-rpc/core'
import type { Cancellable } from '../api/calls.js'
import { fromCall } from '../support/nested-errors.js'
import type { ChunkScheduler, ChunkSource, Direction } from './chunk-scheduler.js'
import type { PeerGrants } from './peer-grants.js'
import { type Reach, revoked } from './region.js'
import { checkTarget } from './target.js'

export function transfer(
  grants: PeerGrants,
  direction: Direction,
  region: unknown,
  spans: unknown,
  options: Cancellable | undefined,
): Promise<void> {
  return new Promise((resolve, reject) => {
    if (options !== undefined) checkCancellable(`${direction}()`, options)
    const remote = checkTarget(grants.host, region, direction === 'read' ? 'r' : 'w', direction)
    new Transfer(grants, direction, remote, resolve, reject).start(Array.isArray(spans) ? spans : [spans], options)
  })
}

/**
 * Moves a region to or from local spans, a chunk at each turn. A failure is reported at once, but chunks under way
 * cannot be stopped: the spans stay held, and the grant in use, until the link has finished the last of them.
 */
class Transfer implements ChunkSource {
  private readonly holds: Hold[] = []
  private readonly scheduler: ChunkScheduler
  private cancellation: Cancellation | undefined
  private hasFailed = false
  private chunksUnderWay = 0
  /** Where the next chunk starts. */
  private spanIndex = 0
  private spanOffset = 0
  private startedBytes = 0

  constructor(
    private readonly grants: PeerGrants,
    private readonly direction: Direction,
    private readonly remote: Reach,
    private readonly resolve: () => void,
    private readonly reject: (error: RpcError) => void,
  ) {
    this.scheduler = grants.schedulerFor(direction)
  }

  start(spans: readonly unknown[], options: Cancellable | undefined): void {
    const { direction } = this
    try {
      const what = direction === 'read' ? 'The span to read into' : 'The span to write from'
      const onRelease = (): void =>
        this.fail(new RpcError('FAILED_PRECONDITION', `${what} was released, or its pool closed, during the transfer.`))
      for (const span of spans) this.holds.push(holdSpan(span, what, onRelease))
      this.checkLengths()
      if (options) this.cancellation = new Cancellation(options, `The ${direction}`, (error) => this.fail(error))
    } catch (error) {
      this.fail(error)
    }
    if (this.hasChunksLeft) this.scheduler.add(this)
    else this.endIfDone()
  }

  takeTurn(): boolean {
    if (this.hasFailed) return false
    if (this.remote.granted.isRevoked) this.fail(revoked())
    else this.startChunk()
    return this.hasChunksLeft
  }

  private get hasChunksLeft(): boolean {
    return !this.hasFailed && this.startedBytes < this.remote.byteLength
  }

  private checkLengths(): void {
    const localBytes = this.holds.reduce((sum, hold) => sum + hold.extent.byteLength, 0)
    const { byteLength } = this.remote
    if (localBytes === byteLength) return
    throw new RpcError(
      localBytes > byteLength ? 'OUT_OF_RANGE' : 'INVALID_ARGUMENT',
      `Cannot ${this.direction} ${localBytes} bytes: the region has ${byteLength}. Use subspan() to give both sides one length.`,
    )
  }

  private startChunk(): void {
    const { host, granted, offset } = this.remote
    const key = { addr: granted.addr + BigInt(offset + this.startedBytes), rkey: granted.rkey }
    const chunk = this.cutChunk(host.link.chunkBytes)
    const moving = this.direction === 'read' ? host.link.read(key, chunk) : host.link.write(key, chunk)
    if (moving === undefined) this.endIfDone()
    else this.awaitChunk(moving, chunk.byteLength)
  }

  private awaitChunk(moving: Promise<void>, byteLength: number): void {
    this.chunksUnderWay++
    this.scheduler.onChunkStarted(byteLength)
    this.grants.enter(this.remote.granted)
    moving.then(
      () => this.onChunkEnded(byteLength),
      (error) => {
        this.fail(error)
        this.onChunkEnded(byteLength)
      },
    )
  }

  private cutChunk(maxBytes: number): Extent {
    let { extent } = this.holds[this.spanIndex] as Hold
    while (this.spanOffset === extent.byteLength) {
      extent = (this.holds[++this.spanIndex] as Hold).extent
      this.spanOffset = 0
    }
    const bytes = Math.min(extent.byteLength - this.spanOffset, maxBytes)
    const chunk = bytes === extent.byteLength ? extent : extent.slice(this.spanOffset, bytes)
    this.spanOffset += bytes
    this.startedBytes += bytes
    return chunk
  }

  private onChunkEnded(bytes: number): void {
    this.chunksUnderWay--
    // The next chunks start first, so that a closing connection does not look idle between two.
    this.scheduler.onChunkEnded(bytes)
    this.grants.leave(this.remote.granted)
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
