import { protocolError, type Range, RangeAllocator } from '@rdma-rpc/core'
import type { Message, StagedPiece } from '../wire/message.js'
import type { Stager } from '../wire/message-writer.js'
import type { PeerGrants } from './peer-grants.js'
import { allows, type Granted } from './region.js'
import { areaBytes, leastStagedBytes, pauseStaging, StagingArea } from './staging-memory.js'

/** One is copied in while one is on the wire and one is copied out. */
const piecesInFlight = 3

/**
 * Sends large messages through the area that the peer has lent. Each piece is copied to the same offset of a local
 * area, written across, and announced. Its range is free again once the peer has copied it out.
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
    // Equal pieces, since a short last one would cost as many SENDs as any.
    const bytes = Math.ceil(message.remainingBytes / Math.ceil(message.remainingBytes / most))
    const range = this.ranges.take(bytes)
    if (range === undefined) {
      this.waitingCalls.add(message.callId)
      return 'busy'
    }
    area.wasUsed = true
    this.pieces++
    this.grants.enter(target)
    return new Piece(this, area, target, range, bytes, message.callId)
  }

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

  /** The write of the piece is over, and its message is done with it. */
  onPieceEnded(target: Granted, range: Range, wasAnnounced: boolean): void {
    this.pieces--
    if (wasAnnounced) this.announced.set(range.offset, range)
    else this.free(range)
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
    const { waitingCalls } = this
    this.ranges.give(range)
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
  state: StagedPiece['state'] = 'writing'
  readonly offset: number
  bytes: Uint8Array
  private isPosted = false
  private isGivenUp = false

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
    this.isPosted = true
    Promise.resolve(owner.grants.host.link.write(to, this.area.hold.extent.slice(offset, this.bytes.length))).then(
      () => this.onWritten('written'),
      (error) => {
        owner.onWriteFailed(error)
        this.onWritten('failed')
      },
    )
  }

  finish(wasAnnounced: boolean): void {
    this.isGivenUp = !wasAnnounced
    if (this.state !== 'writing' || !this.isPosted) this.owner.onPieceEnded(this.target, this.range, wasAnnounced)
  }

  private onWritten(state: 'written' | 'failed'): void {
    this.state = state
    if (this.isGivenUp) this.finish(false)
    this.owner.grants.host.outbox.resume(this.callId)
  }
}
