import { equalPieceBytes, protocolError, type Range, RangeAllocator } from '@rdma-rpc/core'
import type { Message, StagedPiece } from '../wire/message.js'
import type { Stager } from '../wire/message-writer.js'
import type { PeerGrants } from './peer-grants.js'
import { allows, type Granted } from './region.js'
import { areaBytes, leastStagedBytes, pauseStaging, StagingArea } from './staging-memory.js'

/** One is copied in while one is on the wire and one is copied out. */
const piecesInFlight = 3
/**
 * Past this, pieces are announced before more are written. A frame waits behind all writes that were posted before it,
 * so the peer would otherwise hear of the first piece only after the last, and the wire would idle while it copies.
 */
const mostUnpostedBytes = 128 * 1024

/**
 * Sends large messages through the area that the peer has lent. Each piece is copied to the same offset of a local
 * area, and its write and its announcement are posted in that order. Its range is free again once the peer has copied
 * it out.
 */
export class OutgoingStaging implements Stager {
  private target: Granted | undefined
  private area: StagingArea | undefined = undefined
  private isOpening = false
  private hasFailed = false
  private ranges = new RangeAllocator(areaBytes)
  /** By offset. */
  private readonly announced = new Map<number, Range>()
  private waitingCalls = new Set<number>()
  /** The pieces that still need the local area. */
  private pieces = 0
  private unpostedBytes = 0

  constructor(readonly grants: PeerGrants) {}

  /** The peer has answered all pieces of an earlier area by now. */
  onLent(grantId: number): void {
    const granted = this.grants.find(grantId)
    if (this.ranges.usedBytes > 0) throw protocolError('it lent a staging area while another was in use')
    // One that is gone was revoked during the handshake.
    if (granted === undefined) return
    if (!allows(granted.access, 'w') || granted.byteLength < 64 * piecesInFlight) {
      throw protocolError('it lent a staging area that cannot be used')
    }
    this.target = granted
    this.ranges = new RangeAllocator(Math.min(areaBytes, granted.byteLength))
    this.openArea()
  }

  reserve(message: Message): StagedPiece | 'busy' | undefined {
    const { target, area } = this
    if (target === undefined || target.isRevoked || this.hasFailed) return undefined
    if (message.byteLength < leastStagedBytes) return undefined
    if (area === undefined) return this.openArea()
    const room = Math.min(areaBytes, target.byteLength)
    const most = Math.min(Math.floor(room / piecesInFlight / 64) * 64, this.grants.host.link.chunkBytes)
    const bytes = equalPieceBytes(message.remainingBytes, most)
    const range = this.unpostedBytes < mostUnpostedBytes ? this.ranges.take(bytes) : undefined
    if (range === undefined) {
      this.waitingCalls.add(message.callId)
      return 'busy'
    }
    area.wasUsed = true
    this.pieces++
    this.unpostedBytes += range.size
    this.grants.enter(target)
    return new Piece(this, area, target, range, bytes, message.callId)
  }

  /** It can pass the write's completion. A packet that is sent again after this is one that the peer discards. */
  onUnstaged(offset: number): void {
    const range = this.announced.get(offset)
    if (range === undefined) throw protocolError('it answered a piece that was never staged')
    this.announced.delete(offset)
    this.free(range)
  }

  onWriteFailed(err: unknown): void {
    const { host } = this.grants
    this.hasFailed = true
    if (host.closedBy === undefined) pauseStaging(host.logger, err)
  }

  /** The piece's write has been posted, or never will be. Its own call goes on first. */
  onPostingEnded(range: Range, callId: number): void {
    this.unpostedBytes -= range.size
    this.grants.host.outbox.resume(callId)
    this.resumeWaiting()
  }

  onAnnounced(range: Range): void {
    this.announced.set(range.offset, range)
  }

  /** The write of the piece is over, and its message is done with it. */
  onPieceEnded(target: Granted, range: Range, wasAnnounced: boolean): void {
    this.pieces--
    if (!wasAnnounced) this.free(range)
    this.grants.leave(target)
    if (this.hasFailed || this.grants.host.closedBy !== undefined) this.closeArea()
  }

  /** Does nothing while pieces are under way. */
  closeArea(): void {
    const { area } = this
    if (area === undefined || this.pieces > 0) return
    this.area = undefined
    this.hasFailed = false
    area.hold.end()
    void area.close()
  }

  private free(range: Range): void {
    this.ranges.give(range)
    this.resumeWaiting()
  }

  private resumeWaiting(): void {
    const { waitingCalls } = this
    if (waitingCalls.size === 0) return
    this.waitingCalls = new Set()
    for (const callId of waitingCalls) this.grants.host.outbox.resume(callId)
  }

  private openArea(): undefined {
    const { host } = this.grants
    const opening = this.isOpening || this.area ? undefined : StagingArea.open(host.logger, () => this.closeArea())
    if (opening === undefined) return
    this.isOpening = true
    void opening.then((area) => {
      this.isOpening = false
      this.area = area
      if (host.closedBy !== undefined) this.closeArea()
    })
  }
}

class Piece implements StagedPiece {
  state: StagedPiece['state'] = 'posting'
  readonly offset: number
  bytes: Uint8Array
  private isWriting = false
  private outcome: 'announced' | 'unannounced' | undefined = undefined

  constructor(
    private readonly owner: OutgoingStaging,
    private readonly area: StagingArea,
    private readonly target: Granted,
    private readonly range: Range,
    byteLength: number,
    private readonly callId: number,
  ) {
    this.offset = range.offset
    this.bytes = area.bytes.subarray(range.offset, range.offset + byteLength)
  }

  write(): void {
    const { owner, target, offset } = this
    const to = { addr: target.addr + BigInt(offset), rkey: target.rkey }
    const from = this.area.hold.extent.slice(offset, this.bytes.length)
    this.isWriting = true
    owner.grants.host.link
      .writeInOrder?.(to, from, () => this.endPosting('posted'))
      .then(
        () => this.onWriteEnded(),
        (error) => {
          // A write that fails after it was posted ends the connection, and its announcement never arrives.
          owner.onWriteFailed(error)
          this.onWriteEnded()
        },
      )
  }

  finish(wasAnnounced: boolean): void {
    this.outcome = wasAnnounced ? 'announced' : 'unannounced'
    if (wasAnnounced) this.owner.onAnnounced(this.range)
    if (!this.isWriting) this.onWriteEnded()
  }

  private onWriteEnded(): void {
    const { outcome } = this
    this.isWriting = false
    this.endPosting('failed')
    if (outcome !== undefined) this.owner.onPieceEnded(this.target, this.range, outcome === 'announced')
  }

  private endPosting(state: 'posted' | 'failed'): void {
    if (this.state !== 'posting') return
    this.state = state
    this.owner.onPostingEnded(this.range, this.callId)
  }
}
