import {
  clearInterval,
  FrameType,
  type LinkGrant,
  type LinkStats,
  performance,
  protocolError,
  setInterval,
} from '@rdma-rpc/core'
import type { MemfdSlab } from '../memory/memfd-slab.js'
import { partsOfBuffer, sendNotice } from './bounce-frames.js'
import type { BounceMedium, BulkLink } from './bounce-medium.js'

/** What one thread lends to all its peers together. */
const mostLentBytes = 32 * 1024 * 1024
/** A handshake is shorter than this, so it never costs a buffer. */
const leastAskedBytes = 48 * 1024
const idleCheckMs = 1000
/** A burst without a buffer starts slowly, so a buffer outlasts a pause unless the thread has reached its cap. */
const idleChecksWithoutShortage = 8
const retryMs = 5000

let lentBytes = 0

/** Lends the peer a bounce buffer for as long as it sends large messages, and reads their segments out of it. */
export class BounceReceiver {
  private slab: MemfdSlab | undefined = undefined
  private grant: LinkGrant | undefined = undefined
  /** The type of the frame that waits for room in the link, or 0. */
  private dueNotice = 0
  private isLent = false
  private position = 0
  /** The bytes that have been copied out, but not yet reported as free. */
  private readBytes = 0
  private askedBytes = 0
  private idleChecks = 0
  private timer: NodeJS.Timeout | undefined = undefined
  private retryAt = 0

  constructor(
    private readonly link: BulkLink,
    private readonly medium: BounceMedium,
    private readonly stats: LinkStats,
  ) {}

  /** The peer does not wait for the buffer: it sends frames until it has one. */
  onAsked(segmentBytes: number): void {
    this.askedBytes += segmentBytes
    if (this.slab !== undefined || this.askedBytes < leastAskedBytes || performance.now() < this.retryAt) return
    if (!this.isAtCap) void this.lend()
  }

  onBounced(slot: number, length: number): void {
    const { slab, position } = this
    if (slab === undefined || !this.isLent) throw protocolError('it used a bounce buffer that was not lent')
    if (length <= 0 || length > slab.byteLength - position) throw protocolError('it overran its bounce buffer')
    this.position = (position + length) % slab.byteLength
    this.idleChecks = 0
    this.stats.bytesReceived += length
    this.link.receiver?.onSegment(slot, slab.bytes(position, length))
    this.readBytes += length
    this.onRoom()
  }

  /** Asks for the buffer back. It cannot be taken by force, which would end an RDMA connection. */
  recall(): void {
    const isRecalled = this.timer === undefined
    if (!this.isLent || isRecalled) return
    this.dueNotice = FrameType.recall
    this.stopTimer()
    this.onRoom()
  }

  onReturned(): void {
    if (!this.isLent) throw protocolError('it returned a bounce buffer that was not lent')
    this.free()
  }

  onRoom(): void {
    const { link, slab, dueNotice } = this
    if (slab === undefined) return
    if (dueNotice === FrameType.lend) this.isLent = sendNotice(link, dueNotice, slab.byteLength, this.grant)
    else if (dueNotice !== 0 && !sendNotice(link, dueNotice)) return
    if (!this.isLent) return
    this.dueNotice = 0
    if (this.readBytes * partsOfBuffer >= slab.byteLength && sendNotice(link, FrameType.freed, this.readBytes)) {
      this.readBytes = 0
    }
  }

  /** Call it once the link delivers nothing more. */
  close(): void {
    this.retryAt = Infinity
    this.free()
  }

  private get isAtCap(): boolean {
    return lentBytes + this.medium.bufferBytes > mostLentBytes
  }

  private async lend(): Promise<void> {
    let slab: MemfdSlab
    let grant: LinkGrant
    this.retryAt = performance.now() + retryMs
    try {
      slab = this.slab = this.medium.createBuffer()
      lentBytes += slab.byteLength
      grant = await this.link.grant(slab.extent(), 'w')
    } catch (thrown) {
      // The buffer only makes things faster, and the link goes on without it.
      this.medium.onNoBuffer?.(thrown)
      return this.free()
    }
    if (this.slab !== slab) return grant.withdraw(true)
    slab.closeDescriptor()
    this.grant = grant
    this.retryAt = this.position = this.readBytes = this.idleChecks = 0
    this.timer = setInterval(() => this.checkIdle(), idleCheckMs).unref()
    this.dueNotice = FrameType.lend
    this.onRoom()
  }

  private checkIdle(): void {
    if (this.idleChecks++ >= (this.isAtCap ? 1 : idleChecksWithoutShortage)) this.recall()
  }

  private stopTimer(): void {
    clearInterval(this.timer)
    this.timer = undefined
  }

  /** The slab is never reused, so whatever a peer still writes to it harms nobody. */
  private free(): void {
    const { slab, grant } = this
    if (slab === undefined) return
    this.slab = this.grant = undefined
    this.isLent = false
    this.dueNotice = this.askedBytes = 0
    this.stopTimer()
    lentBytes -= slab.byteLength
    void Promise.resolve(grant?.withdraw(true)).then(() => slab.close())
  }
}
