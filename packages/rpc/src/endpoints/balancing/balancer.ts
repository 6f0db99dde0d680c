import type { ConnectionStats } from '../../api/endpoints.js'
import type { Caller } from '../../calls/caller.js'
import type { WaitingCall } from '../../calls/router.js'
import { serves } from '../../connection/health.js'
import type { Session } from '../../connection/session.js'
import type { MethodSpec } from '../../contract/method-spec.js'
import { BackendSet } from '../backend-set.js'
import type { Endpoint } from '../endpoint.js'
import type { ClientSettings } from '../settings.js'
import { OutlierDetector } from './outlier-detector.js'
import { WaitingCalls } from './waiting-calls.js'

/** Spreads calls over the servers that serve their service, are not ejected, and have room. */
export class Balancer extends BackendSet {
  override readonly needsEncoded = true
  private readonly waiting: WaitingCalls = new WaitingCalls(this)
  private readonly outliers: OutlierDetector | undefined
  /** The sessions whose calls count against one `maxCallsPerServer`. */
  private readonly sessionsOfServer = new Map<Session, Session[]>()
  /** Random, so that clients which start together do not all begin with one server. */
  private next = Math.floor(Math.random() * 2 ** 16)

  constructor(
    endpoint: Endpoint,
    settings: ClientSettings,
    /** False for a single connection, which has nowhere else to send a call. */
    private readonly followsHealth: boolean,
  ) {
    super(endpoint, settings)
    this.outliers = settings.outlierDetection
      ? new OutlierDetector(endpoint.settings.logger, () => this.waiting.advanceSoon())
      : undefined
  }

  /** Room that has just come free belongs to the calls that wait. */
  override pick(spec: MethodSpec, home?: object): Caller | undefined {
    if (this.isClosed || (this.waiting.isAdvancing && spec.shape !== 'oneway')) return undefined
    return this.choose(spec, home)
  }

  isFull(spec: MethodSpec, home?: object): boolean {
    return !this.isClosed && this.hasServer(spec, home)
  }

  waitForRoom(call: WaitingCall): () => void {
    return this.waiting.add(call)
  }

  override stats(): ConnectionStats {
    const ejectedServers = this.ready.filter(({ peer }) => peer.ejected).length
    const ejections = this.outliers?.ejections ?? 0
    return { ...this.endpoint.stats(), queuedCalls: this.waiting.queuedCalls, ejectedServers, ejections }
  }

  override close(graceMs: number): Promise<void> {
    return super.close(graceMs, this.waiting.whenEmpty())
  }

  hasServer(spec: MethodSpec, home?: object): boolean {
    return this.ready.some((session) => session.outbox === home || this.accepts(session, spec))
  }

  /** Among equally busy servers, least-busy takes turns too. */
  choose(spec: MethodSpec, home?: object): Caller | undefined {
    const { ready } = this
    const owner = home && ready.find(({ outbox }) => outbox === home)
    if (owner !== undefined) return this.hasRoom(owner, spec) ? owner.caller : undefined
    let best: Session | undefined
    for (let step = 0, index = this.next; step < ready.length; step++, index++) {
      if (index >= ready.length) index %= ready.length
      const session = ready[index] as Session
      if (best !== undefined && session.caller.calls.size >= best.caller.calls.size) continue
      if (!this.accepts(session, spec) || !this.hasRoom(session, spec)) continue
      best = session
      this.next = index + 1
      if (this.settings.balance === 'round-robin') break
    }
    return best?.caller
  }

  private accepts({ health, peer }: Session, spec: MethodSpec): boolean {
    return !this.followsHealth || (!peer.ejected && serves(health, spec.service))
  }

  /** One-way messages are not counted, as nothing tells their sender when they end. */
  private hasRoom(session: Session, spec: MethodSpec): boolean {
    if (this.settings.maxCallsPerServer === Infinity || spec.shape === 'oneway') return true
    let calls = 0
    for (const { caller } of this.sessionsOfServer.get(session) as Session[]) {
      calls += caller.calls.size
      if (calls >= this.settings.maxCallsPerServer) return false
    }
    return true
  }

  protected override onServersChanged(): void {
    const { ready, connected } = this
    const byServer = new Map<unknown, Session[]>()
    this.sessionsOfServer.clear()
    for (const session of ready) {
      // The workers of a cluster can share one address, and each is a server of its own.
      const server = session.peerIsWorker ? session : session.address
      const sessions = byServer.get(server) ?? []
      sessions.push(session)
      byServer.set(server, sessions)
      this.sessionsOfServer.set(session, sessions)
    }
    this.outliers?.setServers(connected)
    for (const backend of connected) {
      const record = this.outliers?.recordOf(backend)
      const { caller } = backend.session as Session
      caller.onCallEnded ??= (call, error) => {
        record?.onCallEnded(caller, call, error)
        this.waiting.advanceSoon()
      }
    }
    this.waiting.advanceSoon()
  }
}
