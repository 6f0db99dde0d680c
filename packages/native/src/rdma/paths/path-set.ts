import {
  type Access,
  type Direction,
  type Extent,
  type LinkGrant,
  type LinkStats,
  type Logger,
  messageOf,
  performance,
  type RemoteKey,
  type TransferRange,
} from '@rdma-rpc/core'
import type { Notice } from '../flow/batch-format.js'
import { isLockedMemoryShort, type OptionalPins, sweepLater } from '../optional-pins.js'
import { NoticeType, notice } from './notices.js'
import { footprintOf, footprintOfAtomic, OverlapOrder } from './overlap-order.js'
import { Path, type PathOwner } from './path.js'
import type { PathLink } from './path-link.js'
import { RouteHistory } from './route-history.js'
import type { Route } from './routes.js'
import { SharedGrants } from './shared-grants.js'
import { type Lane, Striper } from './striper.js'

/** A smaller transfer stays on the first path. */
export const leastSpreadBytes = 64 * 1024
/** Bounds the further paths of a connection, and with them what a peer can make it hold. */
const mostPaths = 32
const wantedEveryMs = 1000
/** Opening a path again may pin a large pool again, so an unused one is kept for a while. */
const idleMs = 30_000

/** How the client's end opens paths. */
export interface PathDialler {
  routes(): Route[]
  dial(route: Route, id: number, signal: AbortSignal): Promise<PathLink>
}

/** What differs between the two ends. */
export interface PathSetOptions {
  /** Of the host that has more. */
  readonly cards: number
  readonly logger: Logger
  readonly dialler?: PathDialler
  readonly onEnded?: (saidGoodbye: boolean) => void
}

/**
 * The paths of a connection between hosts with several cards. Frames and atomics keep to the first path. Large transfers
 * are spread over further paths too, which are open only while either end has such transfers.
 */
export class PathSet implements PathOwner, OptionalPins {
  readonly grants = new SharedGrants()
  readonly chunksInFlight: number
  private readonly stripers: Record<Direction, Striper>
  private readonly order = new OverlapOrder()
  private readonly histories = new Map<string, RouteHistory>()
  private readonly open = new Map<number, RouteHistory>()
  /** By the ids of paths that the peer has yet to confirm as dropped. */
  private readonly fences = new Map<number, () => void>()
  private readonly stopper = new AbortController()
  private nextId = 1
  private joining = 0
  /** Grants and transfers follow authentication, so a stranger's connection gets no further path. */
  private isInUse = false
  private wantedAt = -Infinity
  private toldPeerAt = -Infinity

  constructor(
    private readonly first: PathLink,
    private readonly options: PathSetOptions,
  ) {
    const { memory } = first
    const lane: Lane = {
      maxSliceBytes: memory.chunkBytes,
      prepare: () => 'ready',
      async carry(direction, slice, onSent) {
        await memory.transfer(direction, [slice])
        onSent()
        return true
      },
    }
    this.stripers = { read: new Striper('read', lane), write: new Striper('write', lane) }
    this.chunksInFlight = Math.max(memory.chunksInFlight, 2 * Math.min(options.cards, mostPaths))
    first.onNotice = (received) => this.onNotice(received)
  }

  get hasFurtherPaths(): boolean {
    return this.open.size > 0
  }

  /** On iWARP a WRITE completes before it has left, so an operation on another path could overtake it. */
  private get canSpread(): boolean {
    return !this.first.queues.device.isIwarp
  }

  share(grant: LinkGrant, extent: Extent, access: Access): LinkGrant {
    this.isInUse = true
    return this.grants.add(grant, extent, access)
  }

  transfer(direction: Direction, ranges: readonly TransferRange[], transferBytes: number): Promise<void> {
    const isSpread = transferBytes >= leastSpreadBytes && this.canSpread
    return this.order.run(footprintOf(direction, ranges), isSpread, () =>
      isSpread ? this.spread(direction, ranges) : this.first.memory.transfer(direction, ranges),
    )
  }

  atomic(at: RemoteKey, run: () => Promise<bigint>): Promise<bigint> {
    return this.order.run(footprintOfAtomic(at), false, run)
  }

  spread(direction: Direction, ranges: readonly TransferRange[]): Promise<void> {
    this.want()
    // The keys of these ranges are fetched while earlier ranges still wait.
    for (const { path } of this.open.values()) for (const range of ranges) path?.prepare(range)
    return this.stripers[direction].run(ranges)
  }

  /** Has the client open the paths, and both ends keep them. */
  want(): void {
    const now = performance.now()
    if (now - this.toldPeerAt < wantedEveryMs || !this.canSpread) return
    this.toldPeerAt = now
    this.isInUse = true
    this.first.sendNotice(notice(NoticeType.wanted))
    this.onWanted()
  }

  /** For the listener. Returns the reason for a refusal, or what to call once: with the link, or without if set-up failed. */
  admit(id: number): string | ((link?: PathLink) => void) {
    if (!this.isInUse) return 'the connection has no use for a further path yet.'
    // The segment that gets a stranger dropped can still earn it a bounce buffer, and so a grant.
    if (this.first.isEnding) return 'the connection is closing.'
    if (isLockedMemoryShort()) return 'its locked memory is short.'
    if (this.open.size + this.joining + this.fences.size >= mostPaths) return 'the connection has too many paths.'
    this.joining++
    return (link) => {
      this.joining--
      if (link !== undefined) this.attach(id, link, this.historyOf(link.route))
    }
  }

  /** Adds the further paths to the first path's own figures. */
  addStats(total: LinkStats): LinkStats {
    const further = Array.from(this.histories.values(), ({ stats }) => stats)
    const { bytesSent, bytesReceived } = total
    total.paths = [{ ...this.first.route, state: 'up', bytesSent, bytesReceived }, ...further]
    for (const path of further) {
      total.bytesSent += path.bytesSent
      total.bytesReceived += path.bytesReceived
    }
    for (const { path } of this.open.values()) total.pinnedBytes += path?.link.stats().pinnedBytes ?? 0
    return total
  }

  sweep(isShort: boolean): boolean {
    if (isShort) this.closeAll('its locked memory was needed. Raise the limit with `ulimit -l`')
    else if (performance.now() - this.wantedAt > idleMs) this.closeAll('it was idle')
    return this.hasFurtherPaths
  }

  /** Destroys every further queue pair within the call. */
  end(saidGoodbye: boolean): void {
    this.stopper.abort()
    this.closeAll('its connection ended')
    for (const resolve of this.fences.values()) resolve()
    this.options.onEnded?.(saidGoodbye)
  }

  onPrepared(): void {
    this.stripers.read.pump()
    this.stripers.write.pump()
  }

  onClosed(path: Path, why: string): Promise<void> {
    // The peer's timer may be the first to find the paths idle.
    const isUnneeded = this.first.isEnding || performance.now() - this.wantedAt > idleMs / 2
    this.open.get(path.id)?.onClosed(isUnneeded ? undefined : why)
    this.open.delete(path.id)
    this.stripers.read.removeLane(path)
    this.stripers.write.removeLane(path)
    this.first.sendNotice(notice(NoticeType.drop, path.id))
    return new Promise((resolve) => this.fences.set(path.id, resolve))
  }

  private onNotice({ type, id }: Notice): void {
    if (type === NoticeType.wanted) {
      this.onWanted()
    } else if (type === NoticeType.drop) {
      void this.open.get(id)?.path?.close('the peer dropped it')
      this.first.sendNotice(notice(NoticeType.dropped, id))
    } else if (type === NoticeType.dropped) {
      this.fences.get(id)?.()
      this.fences.delete(id)
    }
  }

  private onWanted(): void {
    const { dialler } = this.options
    this.wantedAt = performance.now()
    if (dialler === undefined || isLockedMemoryShort() || this.stopper.signal.aborted) return
    for (const route of dialler.routes()) {
      const history = this.historyOf(route)
      if (history?.isDue) void this.dial(dialler, history)
    }
  }

  private async dial(dialler: PathDialler, history: RouteHistory): Promise<void> {
    const id = this.nextId++
    const { signal } = this.stopper
    history.isDialling = true
    try {
      this.attach(id, await dialler.dial(history.route, id, signal), history)
    } catch (thrown) {
      if (!signal.aborted) history.onUnreachable(messageOf(thrown))
    } finally {
      history.isDialling = false
    }
  }

  /** A client that dials a route again has given up its earlier path there. */
  private attach(id: number, link: PathLink, history: RouteHistory | undefined): void {
    if (history === undefined || this.stopper.signal.aborted || this.open.has(id) || this.fences.has(id)) {
      link.abandon()
      return
    }
    void history.path?.close('the peer replaced it')
    let path: Path
    try {
      path = new Path(id, link, this)
    } catch (thrown) {
      link.abandon()
      history.onUnreachable(messageOf(thrown))
      return
    }
    history.onOpened(path)
    this.open.set(id, history)
    this.stripers.read.addLane(path)
    this.stripers.write.addLane(path)
    sweepLater(this)
  }

  /** Undefined for one route too many. */
  private historyOf(route: Route): RouteHistory | undefined {
    const { histories } = this
    const name = `${route.localAddress} ${route.remoteAddress}`
    if (!histories.has(name) && histories.size < mostPaths)
      histories.set(name, new RouteHistory(route, this.options.logger, this.stopper.signal))
    return histories.get(name)
  }

  private closeAll(why: string): void {
    for (const { path } of [...this.open.values()]) void path?.close(why)
  }
}
