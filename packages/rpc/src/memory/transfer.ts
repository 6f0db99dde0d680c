import { Cancellation, type Hold, holdSpan, RpcError, toRpcError } from '@rdma-rpc/core'
import type { Cancellable } from '../api/calls.js'
import { fromCall } from '../calls/failure.js'
import type { Session } from '../session/session.js'
import { type Reach, revoked } from './region.js'
import { checkTarget } from './target.js'

type Direction = 'read' | 'write'

export function transfer(
  session: Session,
  direction: Direction,
  region: unknown,
  spans: unknown,
  options: Cancellable | undefined,
): Promise<void> {
  return new Promise((resolve, reject) => {
    const remote = checkTarget(session, region, direction === 'read' ? 'r' : 'w', direction)
    new Transfer(direction, remote, resolve, reject).start(Array.isArray(spans) ? spans : [spans], options)
  })
}

/**
 * Moves a region to or from local spans, a few chunks at a time. A failure is reported at once, but chunks under way
 * cannot be stopped: the spans stay held, and the grant in use, until the link has finished the last of them.
 */
class Transfer {
  private readonly holds: Hold[] = []
  private cancellation: Cancellation | undefined
  private hasFailed = false
  private chunksUnderWay = 0
  /** Where the next chunk starts. */
  private spanIndex = 0
  private spanOffset = 0
  private startedBytes = 0

  constructor(
    private readonly direction: Direction,
    private readonly remote: Reach,
    private readonly resolve: () => void,
    private readonly reject: (error: RpcError) => void,
  ) {}

  start(spans: readonly unknown[], options: Cancellable | undefined): void {
    const { direction, remote } = this
    remote.session.peerGrants.enter(remote.granted)
    try {
      const what = direction === 'read' ? 'The span to read into' : 'The span to write from'
      const onRelease = (): void =>
        this.fail(new RpcError('FAILED_PRECONDITION', `${what} was released, or its pool closed, during the transfer.`))
      for (const span of spans) this.holds.push(holdSpan(span, what, onRelease))
      this.checkLengths()
      if (options !== undefined) this.cancellation = new Cancellation(options, `The ${direction}`, (e) => this.fail(e))
    } catch (error) {
      this.fail(error)
    }
    this.advance()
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

  private advance(): void {
    const { session, granted, byteLength } = this.remote
    while (!this.hasFailed && this.startedBytes < byteLength && this.chunksUnderWay < session.link.chunksInFlight) {
      if (granted.isRevoked) this.fail(revoked())
      else this.startChunk()
    }
    if (this.chunksUnderWay > 0) return
    this.cancellation?.stop()
    for (const hold of this.holds) hold.end()
    session.peerGrants.leave(granted)
    this.resolve()
  }

  private startChunk(): void {
    const { session, granted, offset } = this.remote
    const { link } = session
    const { extent } = this.holds[this.spanIndex] as Hold
    const bytes = Math.min(extent.byteLength - this.spanOffset, link.chunkBytes)
    if (bytes > 0) {
      const key = { addr: granted.addr + BigInt(offset + this.startedBytes), rkey: granted.rkey }
      const chunk = bytes === extent.byteLength ? extent : extent.slice(this.spanOffset, bytes)
      this.chunksUnderWay++
      link[this.direction](key, chunk).then(this.onChunkEnded, this.onChunkFailed)
    }
    this.startedBytes += bytes
    this.spanOffset += bytes
    if (this.spanOffset < extent.byteLength) return
    this.spanIndex++
    this.spanOffset = 0
  }

  private readonly onChunkEnded = (): void => {
    this.chunksUnderWay--
    this.advance()
  }

  private readonly onChunkFailed = (error: unknown): void => {
    this.fail(error)
    this.onChunkEnded()
  }

  private fail(thrown: unknown): void {
    const error = toRpcError(thrown, 'INTERNAL', `Cannot ${this.direction}`)
    this.hasFailed = true
    this.cancellation?.stop()
    // A handler's caller may learn what is wrong with the region that it sent, but not about other connections.
    this.reject(error.code === 'UNAVAILABLE' ? fromCall(error) : error)
  }
}
