import { channel } from 'node:diagnostics_channel'
import { invalid, type LinkStats, type PathStats, refuseSurplus } from '@rdma-rpc/core'
import { EventEmitter } from 'eventemitter3'
import type { Stats } from '../api/endpoints.js'
import type { Peer } from '../api/peer.js'
import { CallCounts } from '../calls/host.js'
import { MiddlewareChain } from '../calls/middleware.js'
import { OrphanedHandlers } from '../calls/orphaned-handlers.js'
import { Registry } from '../calls/registry.js'
import { Keepalive, type Watched } from '../connection/keepalive.js'
import type { Session, SessionOwner } from '../connection/session.js'
import type { Service } from '../contract/contract.js'
import { compileService } from '../contract/method-spec.js'
import { Dispatcher } from '../load/dispatcher.js'
import { MemoryBudget } from '../load/memory-budget.js'
import { forkContext, runListener } from '../support/callbacks.js'
import { checkChoice } from '../support/checks.js'
import { type MiddlewareHooks, watchEndpoint } from '../support/middleware-hooks.js'
import { pinnedPoolBytes } from '../support/native.js'
import { reflection } from './reflection.js'
import type { Settings } from './settings.js'

const connectionOpen = channel('rdma-rpc:connection:open')
const connectionClose = channel('rdma-rpc:connection:close')

/** Kept for the services of later releases. */
const reservedPrefix = 'rdma-rpc.'

type Listener = (peer: Peer<never>) => void
type Traffic = Omit<LinkStats, 'pinnedBytes' | 'paths'>

/** A connection of another protocol, such as gRPC. It is counted and kept alive, but raises no events. */
export interface ForeignConnection extends Watched {
  traffic(): Traffic
}

/** What a server and a client's connection have in common: services, open sessions, events and counts. */
export class Endpoint implements SessionOwner {
  readonly registry = new Registry()
  readonly middleware: MiddlewareChain
  readonly dispatcher: Dispatcher
  readonly memory: MemoryBudget
  readonly counts = new CallCounts()
  readonly orphans: OrphanedHandlers
  readonly sessions = new Set<Session>()
  private readonly foreign = new Set<ForeignConnection>()
  private readonly events = new EventEmitter<Record<string, Listener>>()
  private readonly keepalive: Keepalive | undefined
  private readonly endedTraffic: Traffic = { bytesSent: 0, bytesReceived: 0, sends: 0, creditStalls: 0 }
  private unwatch: ((() => void) | undefined)[] = []

  constructor(
    readonly settings: Settings,
    private readonly openEvent: 'connection' | 'connect',
    /** A client serves only the servers that it has chosen, within the limits of each connection. */
    { shedLoad = false, maxMemoryBytes = Infinity } = {},
  ) {
    this.dispatcher = new Dispatcher(shedLoad, this)
    this.memory = new MemoryBudget(maxMemoryBytes, settings.maxMessageBytes)
    this.orphans = new OrphanedHandlers(settings.logger)
    this.middleware = new MiddlewareChain(settings.use)
    this.keepalive = settings.keepalive && new Keepalive(settings.keepalive)
  }

  get connectionCount(): number {
    return this.sessions.size + this.foreign.size
  }

  /** Shows the endpoint's `stats()` to its middleware, until `closeAfter` has ended. */
  publishStats(stats: () => Stats): void {
    const { observers } = this.dispatcher.batches
    this.unwatch = this.settings.use.map((each) => (each as MiddlewareHooks)[watchEndpoint]?.(stats, observers))
  }

  async closeAfter(connectionsClosed: Promise<unknown>, graceMs: number): Promise<void> {
    await this.orphans.closeAfter(connectionsClosed, graceMs)
    for (const unwatch of this.unwatch) unwatch?.()
  }

  /** For a user's service. A server without reflection may bring its own. */
  add(service: Service, handlers: object, surplus: []): void {
    refuseSurplus('add()', surplus, 'Give options such as use to createServer() or connect()')
    compileService(service)
    if (service.name.startsWith(reservedPrefix) && service.name !== reflection.name) {
      throw invalid(`Names that start with ${reservedPrefix} are reserved. Give the service ${service.name} another.`)
    }
    this.registry.add(service, handlers)
  }

  on(event: string, listener: Listener): void {
    this.checkListener(event, listener)
    this.events.on(event, listener)
  }

  off(event: string, listener: Listener): void {
    this.checkListener(event, listener)
    this.events.off(event, listener)
  }

  /** For a session whose handshake has just succeeded. Throws if it has ended meanwhile. */
  open(session: Session): void {
    if (session.closedBy !== undefined) throw session.closedBy
    const { peer } = session
    this.sessions.add(session)
    this.keepalive?.watch(session)
    session.open()
    this.settings.logger.debug({ peer: peer.address }, 'A connection has opened.')
    connectionOpen.publish({ peer })
  }

  announce({ peer }: Session): void {
    this.emit(this.openEvent, peer)
  }

  onSessionEnded(session: Session): void {
    if (!this.sessions.delete(session)) return
    const { peer, closedBy: error } = session
    addTraffic(this.endedTraffic, session.link.stats())
    this.keepalive?.forget(session)
    this.settings.logger.debug({ peer: peer.address, reason: error?.message }, 'A connection has ended.')
    connectionClose.publish({ peer, error })
    this.emit('disconnect', peer)
  }

  addForeign(connection: ForeignConnection): void {
    this.foreign.add(connection)
    this.keepalive?.watch(connection)
  }

  removeForeign(connection: ForeignConnection): void {
    if (!this.foreign.delete(connection)) return
    addTraffic(this.endedTraffic, connection.traffic())
    this.keepalive?.forget(connection)
  }

  stats(): Stats {
    const { calls, endedCalls, failedCalls } = this.counts
    const traffic = { ...this.endedTraffic }
    const paths: PathStats[] = []
    let pinnedBytes = 0
    for (const { link } of this.sessions) {
      const stats = link.stats()
      addTraffic(traffic, stats)
      pinnedBytes += stats.pinnedBytes
      paths.push(...(stats.paths ?? []))
    }
    if (pinnedBytes > 0) pinnedBytes += pinnedPoolBytes()
    for (const connection of this.foreign) addTraffic(traffic, connection.traffic())
    const connections = this.connectionCount
    return {
      connections,
      activeCalls: calls - endedCalls,
      calls,
      failedCalls,
      ...traffic,
      pinnedBytes,
      ...(paths.length > 0 && { paths }),
    }
  }

  private checkListener(event: string, listener: Listener): void {
    checkChoice('The event', event, [this.openEvent, 'disconnect'])
    if (typeof listener !== 'function') throw invalid(`The listener for '${event}' must be a function.`)
  }

  private emit(event: string, peer: Peer): void {
    for (const listener of this.events.listeners(event)) {
      const run = (): void => forkContext().runInAsyncScope(() => listener(peer as Peer<never>))
      runListener(this.settings.logger, `A listener for '${event}'`, run)
    }
  }
}

function addTraffic(total: Traffic, more: Traffic): void {
  total.bytesSent += more.bytesSent
  total.bytesReceived += more.bytesReceived
  total.sends += more.sends
  total.creditStalls += more.creditStalls
}
