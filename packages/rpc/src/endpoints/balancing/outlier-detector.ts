import { clearTimeout, type Logger, performance, type RpcError, setTimeout } from '@rdma-rpc/core'
import type { Caller, OpenCall } from '../../calls/caller.js'
import { serves } from '../../connection/health.js'
import type { Session } from '../../connection/session.js'
import type { Backend } from '../backend.js'

/** A server is ejected after this many failures in a row, or more if the other servers often fail too. */
const minFailures = 3
/** A run of failures must be less likely than this at another server's failure rate. */
const maxChance = 0.001
/** Roughly how many of the latest calls make up a failure rate. */
const rateWindowCalls = 32
const firstPauseMs = 1000
/** A server that stays in for this long starts again from the first pause. */
const longestPauseMs = 30_000

/** Ejects a server whose calls keep failing while another server answers, and tries it again with back-off. */
export class OutlierDetector {
  ejections = 0
  /** Counts the answers of all servers, to put them in order without reading the clock. */
  answers = 0
  private readonly records = new WeakMap<Backend, ServerRecord>()
  private connected: ServerRecord[] = []

  constructor(
    readonly logger: Logger,
    /** Called when an ejected server takes calls again. */
    readonly onReturn: () => void,
  ) {}

  /** The record outlasts reconnects, so that a server which crashes at every call is ejected too. */
  recordOf(backend: Backend): ServerRecord {
    const record = this.records.get(backend) ?? new ServerRecord(this, backend.session as Session)
    this.records.set(backend, record)
    return record
  }

  /** Call it whenever the connected servers or their health may have changed. */
  setServers(backends: readonly Backend[]): void {
    this.connected = backends.map((backend) => this.recordOf(backend).adopt(backend.session as Session))
    for (const record of this.connected) {
      if (record.isEjected && this.standInsFor(record).length === 0)
        record.reinstate('no other server can take its calls')
    }
  }

  isOutlier(suspect: ServerRecord): boolean {
    return this.standInsFor(suspect).some(
      ({ failures, lastAnswer, failureRate }) =>
        failures === 0 && lastAnswer > suspect.lastAnswer && failureRate ** suspect.failures < maxChance,
    )
  }

  /** The other servers that take calls of every service that this one serves. Without one, it is never ejected. */
  private standInsFor(record: ServerRecord): ServerRecord[] {
    return this.connected.filter((other) => {
      const { serving, notServing } = other.session.health
      const coversAll = serving && !notServing.some((service) => serves(record.session.health, service))
      return other !== record && !other.isEjected && coversAll
    })
  }
}

/** How one server's calls have ended lately. */
class ServerRecord {
  /** The failures since its last answer. */
  failures = 0
  failureRate = 0
  lastAnswer = 0
  private ratedCalls = 0
  /** An ejected server is left alone for a pause, and then pinged. */
  private state: 'in' | 'paused' | 'pinged' = 'in'
  private pauseMs = 0
  private returnedAt = -Infinity
  private timer: NodeJS.Timeout | undefined = undefined
  private countedLoss: RpcError | undefined = undefined

  constructor(
    private readonly detector: OutlierDetector,
    public session: Session,
  ) {}

  get isEjected(): boolean {
    return this.state !== 'in'
  }

  adopt(session: Session): this {
    if (session === this.session) return this
    this.session = session
    session.peer.ejected = this.isEjected
    if (this.state === 'pinged') this.reinstate('it has reconnected')
    return this
  }

  /** A handler's own error is an answer. A cancelled or shed call says nothing about the server. */
  onCallEnded(caller: Caller, call: OpenCall, error: RpcError | undefined): void {
    if (this.isEjected) return
    if (error === undefined || error.reason !== undefined) this.onAnswer()
    else if (error.code === 'UNAVAILABLE') this.onUnavailable(caller, error)
    else if (error.code === 'DEADLINE_EXCEEDED') {
      if (call.blamesServerForTimeout) this.onFailure(error)
    } else if (error.code !== 'CANCELLED' && error.code !== 'RESOURCE_EXHAUSTED') this.onAnswer()
  }

  reinstate(reason: string): void {
    clearTimeout(this.timer)
    this.setState('in')
    this.returnedAt = performance.now()
    this.detector.logger.info({ peer: this.session.address, reason }, 'An ejected server gets calls again.')
    this.detector.onReturn()
  }

  private onAnswer(): void {
    this.failures = 0
    this.lastAnswer = ++this.detector.answers
    this.rate(0)
  }

  /** A lost connection is one failure, however many calls it had. */
  private onUnavailable({ host: { closedBy } }: Caller, error: RpcError): void {
    if (closedBy !== undefined && closedBy === this.countedLoss) return
    this.countedLoss = closedBy
    this.onFailure(error)
  }

  private onFailure(error: RpcError): void {
    this.rate(1)
    if (++this.failures >= minFailures && this.detector.isOutlier(this)) this.eject(error)
  }

  private rate(failed: 0 | 1): void {
    if (this.ratedCalls < rateWindowCalls) this.ratedCalls++
    this.failureRate += (failed - this.failureRate) / this.ratedCalls
  }

  /** `failures` stays as it is, so one more failure after the server's return ejects it again. */
  private eject({ code }: RpcError): void {
    const hasRelapsed = performance.now() - this.returnedAt < longestPauseMs
    const pauseMs = hasRelapsed ? Math.min(2 * this.pauseMs, longestPauseMs) : firstPauseMs
    this.pauseMs = pauseMs
    this.detector.ejections++
    this.setState('paused')
    this.detector.logger.warn(
      { peer: this.session.address, code, failures: this.failures, pauseMs },
      'Ejecting a server whose calls keep failing while others answer.',
    )
    this.timer = setTimeout(() => this.ping(), pauseMs).unref()
  }

  /** No call is risked on a frozen server: its pong comes when it thaws. */
  private ping(): void {
    const { session } = this
    this.setState('pinged')
    if (session.isClosed) return
    session.onPong = () => {
      if (this.state === 'pinged') this.reinstate('it has answered a ping')
    }
    session.ping()
  }

  private setState(state: typeof this.state): void {
    this.state = state
    this.session.peer.ejected = this.isEjected
  }
}
