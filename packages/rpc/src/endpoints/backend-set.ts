import {
  type Code,
  clearTimeout,
  formatAddress,
  msUntil,
  performance,
  RpcError,
  setImmediate,
  setTimeout,
} from '@rdma-rpc/core'
import type { ConnectionStats } from '../api/endpoints.js'
import type { Caller } from '../calls/caller.js'
import type { Router } from '../calls/router.js'
import type { Session } from '../connection/session.js'
import type { MethodSpec } from '../contract/method-spec.js'
import { Backend, type BackendOwner } from './backend.js'
import { Dialler, type Target } from './dialler.js'
import type { Endpoint } from './endpoint.js'
import type { Resolver } from './resolver.js'
import type { ClientSettings } from './settings.js'

const routineCodes: readonly Code[] = ['UNAVAILABLE', 'DEADLINE_EXCEEDED', 'CANCELLED']

/** The longest that calls wait to learn whether a server has come back. A host that is gone does not answer at all. */
const recheckLimitMs = 2000

/** The servers of one client connection. Unless it is a `Balancer`, it has one, which gets every call. */
export class BackendSet implements BackendOwner, Router {
  readonly dialler: Dialler
  readonly retries: number
  readonly needsEncoded: boolean
  /** The backends that take calls, and their sessions. */
  connected: Backend[] = []
  ready: Session[] = []
  /** The latest session to open, which may have ended. */
  latest: Session | undefined = undefined
  isClosed = false
  /** Set if there are names to resolve, so that servers may still be added. */
  private resolver: Resolver | undefined = undefined
  private readonly backends = new Map<string, Backend>()
  private wanted: ReadonlyMap<string, Target> = new Map()
  private readonly waiters = new Set<() => void>()
  /** The server that last stopped serving, until `recheck` has acted on it. */
  private loss: { readonly backend: Backend; readonly at: number } | undefined = undefined
  private recheckEndsAt = 0
  /** The sessions whose frames wait until `connect` has resolved. Undefined from then on. */
  private held: Session[] | undefined = []

  constructor(
    readonly endpoint: Endpoint,
    readonly settings: ClientSettings,
  ) {
    this.retries = settings.retries
    this.needsEncoded = this.retries > 0
    this.dialler = new Dialler(endpoint, settings.credentials, settings.timeoutMs)
  }

  /** One for each address. */
  get problems(): RpcError[] {
    const byTarget = new Map<Target, RpcError>()
    for (const { target, problem } of this.backends.values()) if (problem !== undefined) byTarget.set(target, problem)
    return [...byTarget.values()]
  }

  get mayReconnect(): boolean {
    if (this.isClosed) return false
    return this.resolver !== undefined || [...this.backends.values()].some((backend) => !backend.hasGivenUp)
  }

  pick(_spec: MethodSpec, _home?: object): Caller | undefined {
    return this.ready[0]?.caller
  }

  stats(): ConnectionStats {
    return { ...this.endpoint.stats(), queuedCalls: 0, ejectedServers: 0, ejections: 0 }
  }

  follow(resolver: Resolver): void {
    this.resolver = resolver
    resolver.watch((targets) => this.setTargets(targets))
  }

  /** Connects to the new targets, and lets the calls on dropped ones finish. Returns the first attempts. */
  setTargets(targets: readonly Target[]): Promise<void>[] {
    if (this.isClosed) return []
    const wanted = new Map<string, Target>()
    for (const target of targets) {
      for (let copy = 0; copy < this.settings.connections; copy++)
        wanted.set(`${formatAddress(target.address)} ${copy}`, target)
    }
    const attempts: Promise<void>[] = []
    // One after another to each address, or a cluster's primary would give most to the worker that is quickest.
    const latestAttempts = new Map<Target, Promise<void>>()
    for (const [key, target] of wanted) {
      if (this.backends.has(key)) continue
      const backend = new Backend(target, this)
      this.backends.set(key, backend)
      const attempt = latestAttempts.get(target)?.then(() => backend.connect()) ?? backend.connect()
      latestAttempts.set(target, attempt)
      attempts.push(attempt)
    }
    this.wanted = wanted
    this.dropUnwanted()
    return attempts
  }

  /** Dispatches the servers' calls from the next turn on, so that the user can add services first. */
  release(): void {
    const held = this.held ?? []
    const knownToUser = held.length
    setImmediate(() => {
      this.held = undefined
      for (const session of held.slice(knownToUser)) if (!session.isClosed) this.endpoint.announce(session)
      for (const session of held) session.handshakeInbox.forward()
    })
  }

  onConnected(session: Session): void {
    this.latest = session
    this.refresh()
    if (this.held !== undefined) {
      this.held.push(session)
      return
    }
    this.endpoint.announce(session)
    session.handshakeInbox.forward()
  }

  onSessionChanged(backend: Backend): void {
    const at = performance.now()
    // Otherwise servers that drop their clients at once would end each other's back-off.
    if (at - backend.connectedAt >= (this.settings.reconnect?.minMs ?? Infinity)) this.loss = { backend, at }
    this.refresh()
    if (backend.session === undefined) this.resolver?.hurry()
  }

  onAttemptFailed(backend: Backend): void {
    this.refresh()
    if (this.isClosed) return
    this.resolver?.hurry()
    this.warnOnce(backend)
  }

  /**
   * In a rolling restart a server goes once another is back, which may still be in its back-off here. So after each
   * loss the others are tried once, without a pause. Returns how long that may still take, or the move to another
   * worker of a cluster.
   */
  recheck(): number {
    const { loss } = this
    if (loss !== undefined) {
      this.loss = undefined
      this.recheckEndsAt = performance.now() + recheckLimitMs
      for (const backend of this.backends.values()) {
        if (backend !== loss.backend && backend.attemptedAt < loss.at) backend.hurry()
      }
    }
    if ([...this.backends.values()].some(({ isMoving }) => isMoving)) return recheckLimitMs
    const leftMs = this.recheckEndsAt - performance.now()
    return leftMs > 0 && [...this.backends.values()].some(({ isHurrying }) => isHurrying) ? leftMs : 0
  }

  whenChanged(listener: () => void): (() => void) | undefined {
    if (!this.mayReconnect) return undefined
    this.waiters.add(listener)
    return () => this.waiters.delete(listener)
  }

  unavailable(spec: MethodSpec): RpcError {
    const doing = `Cannot call ${spec.name}`
    if (this.isClosed) return new RpcError('UNAVAILABLE', `${doing}: the connection has been closed.`)
    if (this.ready.length > 0) return new RpcError('UNAVAILABLE', `${doing}: every server says that it is not serving.`)
    const [cause] = this.problems
    const why = cause?.message ?? 'The first attempt is still under way.'
    const remedy =
      this.settings.reconnect === undefined ? '' : ' Reconnecting; a call with waitForReady waits for that.'
    return new RpcError('UNAVAILABLE', `${doing}: no server is connected. ${why}${remedy}`, { cause })
  }

  /** The sessions stay open until `queueEmptied` resolves, so that the calls which wait for room get their turn. */
  async close(graceMs: number, queueEmptied?: Promise<void>): Promise<void> {
    let leftMs = graceMs
    this.isClosed = true
    this.resolver?.stop()
    for (const backend of this.backends.values()) backend.stop()
    if (queueEmptied !== undefined && graceMs > 0) {
      const deadline = performance.now() + graceMs
      const timer = graceMs === Infinity ? undefined : setTimeout(() => void this.close(0), graceMs)
      this.refresh()
      await queueEmptied
      clearTimeout(timer)
      leftMs = msUntil(deadline)
    }
    const closing = [...this.endpoint.sessions].map((session) => session.close(leftMs))
    this.refresh()
    await Promise.all(closing)
  }

  /** Called when `ready` or a server's health may have changed. */
  protected onServersChanged(): void {}

  private refresh(): void {
    this.connected = [...this.backends.values()].filter(({ session }) => session?.takesCalls)
    this.ready = this.connected.map(({ session }) => session as Session)
    this.onServersChanged()
    for (const waiter of [...this.waiters]) waiter()
    this.dropUnwanted()
  }

  /** A server that has left its name serves on until a wanted one does, so that replacing them all fails no call. */
  private dropUnwanted(): void {
    if (this.backends.size === this.wanted.size) return
    const isRelieved = [...this.wanted.keys()].some((key) => this.backends.get(key)?.session?.health.serving)
    for (const [key, backend] of this.backends) {
      if (this.wanted.has(key) || (backend.session !== undefined && !isRelieved)) continue
      this.backends.delete(key)
      backend.stop()
      void backend.session?.close(Infinity)
    }
  }

  /** A server that is down is routine. One that turns the client away needs a person, who is told once an outage. */
  private warnOnce(backend: Backend): void {
    const err = backend.problem
    const isRefusal = err !== undefined && backend.failures > 0 && !routineCodes.includes(err.code)
    if (!isRefusal || this.held !== undefined || backend.wasReported) return
    backend.wasReported = true
    this.endpoint.settings.logger.warn({ address: formatAddress(backend.target.address), err }, 'Cannot reconnect.')
  }
}
