import {
  clearInterval,
  type Direction,
  messageOf,
  type RemoteKey,
  type Slab,
  setInterval,
  type TransferRange,
} from '@rdma-rpc/core'
import type { Notice } from '../flow/batch-format.js'
import { createOptionalSlab } from '../memory/registration.js'
import { NoticeType, notice } from './notices.js'
import type { PathLink } from './path-link.js'
import type { SharedGrants } from './shared-grants.js'
import { type Lane, minSliceBytes, type Readiness } from './striper.js'

export interface PathOwner {
  readonly grants: SharedGrants
  /** The path may now carry ranges that it could not. */
  onPrepared(): void
  /** The queue pair is destroyed. Resolves once the peer's is too, or the connection has ended. */
  onClosed(path: Path, why: string): Promise<void>
}

/** Soft-RoCE retries for ever, and a card for many seconds. Counting checks forgives a pause of the event loop. */
const checkMs = 250
const checksWithoutProgress = 4
/** The most keys that one end may have asked for and not got. */
const mostAsks = 64
/** A page holds the word that the peer reads, and behind it the sinks of this end's reads. */
const flushPageBytes = 4096
const wordBytes = 8

/** A further path of a connection: a link of its own, which carries only slices of transfers and their keys. */
export class Path implements Lane {
  readonly maxSliceBytes: number
  /** This path's keys for the peer's grants. */
  private readonly keys = new WeakMap<RemoteKey, RemoteKey | 'asked' | 'refused'>()
  private readonly asks = new Map<number, RemoteKey>()
  private nextAsk = 0
  private answersOwed = 0
  /** Whether each pool is pinned yet. */
  private readonly pools = new WeakMap<Slab, boolean>()
  private readonly flushPage = createOptionalSlab(flushPageBytes)
  /** The collector would close the window of a grant that nothing refers to. */
  private flushWord: RemoteKey | undefined = undefined
  private peerFlushWord: RemoteKey | undefined = undefined
  private flushes = 0
  private readonly watchdog: NodeJS.Timeout
  private completionsSeen = 0
  private stalledChecks = 0
  private fenced: Promise<void> | undefined = undefined

  constructor(
    readonly id: number,
    readonly link: PathLink,
    private readonly owner: PathOwner,
  ) {
    const misused = (): void => void this.close('the peer sent frames on it')
    this.maxSliceBytes = link.memory.chunkBytes
    this.watchdog = setInterval(() => this.checkProgress(), checkMs).unref()
    link.onNotice = (received) => this.onNotice(received)
    link.start({
      onBatch: misused,
      onSegment: misused,
      roomFor: () => undefined,
      onWritable() {},
      onClose: ({ message }) => void this.close(message),
    })
    this.closeUnless(this.grantFlushWord())
  }

  prepare({ key, offset, extent }: TransferRange): Readiness {
    if (this.fenced !== undefined) return 'unable'
    // A key for a small grant costs more than it gains.
    if (!this.keys.has(key) && offset + extent.byteLength >= minSliceBytes) this.askFor(key)
    const ownKey = this.keys.get(key) ?? 'refused'
    if (ownKey === 'refused') return 'unable'
    if (!this.pools.has(extent.slab)) this.closeUnless(this.pinPool(extent.slab))
    const isReady = ownKey !== 'asked' && this.pools.get(extent.slab) && this.peerFlushWord !== undefined
    return isReady ? 'ready' : 'preparing'
  }

  async carry(direction: Direction, slice: TransferRange, onSent: () => void): Promise<boolean> {
    try {
      await this.link.memory.transfer(direction, [{ ...slice, key: this.keys.get(slice.key) as RemoteKey }])
      onSent()
      if (direction === 'write') await this.flush()
      return true
    } catch (thrown) {
      const fenced = this.close(messageOf(thrown))
      // The packets of a write may still be in the network, and only the end of the peer's queue pair stops them.
      if (direction === 'write') await fenced
      return false
    }
  }

  /** Destroys the queue pair within the call. Resolves as `onClosed` does. Safe to repeat. */
  close(why: string): Promise<void> {
    if (this.fenced !== undefined) return this.fenced
    // The owner may ask this path to carry or to close again.
    this.fenced = Promise.resolve()
    clearInterval(this.watchdog)
    this.link.abandon()
    void this.flushPage.close()
    this.owner.grants.forget(this.link.memory)
    this.fenced = this.owner.onClosed(this, why)
    return this.fenced
  }

  /**
   * The acknowledgement of a WRITE does not show that its bytes have left the peer's card, so a message through another
   * card could overtake them. The answer to a READ behind the WRITE does.
   */
  private flush(): Promise<void> {
    const sink = 1 + (this.flushes++ % (flushPageBytes / wordBytes - 1))
    const extent = this.flushPage.extent(sink * wordBytes, wordBytes)
    return this.link.memory.transfer('read', [{ key: this.peerFlushWord as RemoteKey, offset: 0, extent }])
  }

  private async grantFlushWord(): Promise<void> {
    const { link, flushPage } = this
    await link.memory.holdPool(flushPage)
    this.flushWord = await link.memory.grant(flushPage.extent(0, wordBytes), 'r')
    link.sendNotice(notice(NoticeType.flushWord, this.flushWord.rkey, this.flushWord.addr))
  }

  private async pinPool(slab: Slab): Promise<void> {
    this.pools.set(slab, false)
    await this.link.memory.holdPool(slab)
    this.pools.set(slab, true)
    this.owner.onPrepared()
  }

  private askFor(key: RemoteKey): void {
    if (this.asks.size === mostAsks) return
    const id = this.nextAsk++ >>> 0
    this.keys.set(key, 'asked')
    this.asks.set(id, key)
    this.link.sendNotice(notice(NoticeType.askKey, id, BigInt(key.rkey)))
  }

  private onNotice({ type, id, value }: Notice): void {
    const rkey = Number(BigInt.asUintN(32, value))
    if (type === NoticeType.askKey) this.closeUnless(this.answer(id, rkey))
    else if (type === NoticeType.flushWord) this.peerFlushWord = { addr: value, rkey: id }
    else if (type === NoticeType.key || type === NoticeType.noKey)
      this.onAnswer(id, type === NoticeType.key ? rkey : undefined)
    this.owner.onPrepared()
  }

  /** Memory has the same address on every device. */
  private onAnswer(id: number, rkey: number | undefined): void {
    const asked = this.asks.get(id)
    this.asks.delete(id)
    if (asked !== undefined) this.keys.set(asked, rkey === undefined ? 'refused' : { addr: asked.addr, rkey })
  }

  private async answer(id: number, firstKey: number): Promise<void> {
    if (++this.answersOwed > mostAsks) throw new Error('the peer asked for too many keys at once')
    const rkey = await this.owner.grants.keyOn(this.link.memory, firstKey)
    this.answersOwed--
    this.link.sendNotice(rkey === undefined ? notice(NoticeType.noKey, id) : notice(NoticeType.key, id, BigInt(rkey)))
  }

  private checkProgress(): void {
    const { completions, hasPosted } = this.link.memory.work
    // The peer may take seconds to pin a pool for a key. Its card answers a READ meanwhile, unless the cable is silent.
    if (!hasPosted && this.asks.size > 0 && this.peerFlushWord !== undefined) this.closeUnless(this.flush())
    this.stalledChecks = hasPosted && completions === this.completionsSeen ? this.stalledChecks + 1 : 0
    this.completionsSeen = completions
    if (this.stalledChecks < checksWithoutProgress) return
    void this.close('nothing crossed it for a second. Check its cable, and that it carries frames of the full MTU')
  }

  private closeUnless(step: Promise<void>): void {
    step.catch((thrown) => this.close(messageOf(thrown)))
  }
}
