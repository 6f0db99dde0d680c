import {
  type Admission,
  clearTimeout,
  type Frame,
  FrameType,
  type Link,
  performance,
  RpcError,
  setTimeout,
  toRpcError,
} from '@rdma-rpc/core'
import { Authenticator } from '../connection/authenticator.js'
import { admit, followsRedirects, welcome } from '../connection/handshake.js'
import { type Health, healthy } from '../connection/health.js'
import { Session } from '../connection/session.js'
import { encodeFields } from '../wire/fields.js'
import { isClusterWorker } from './cluster/worker.js'
import type { Endpoint } from './endpoint.js'
import type { Entrance } from './offer.js'
import type { ServerSettings } from './settings.js'

/** Strangers must not be able to fill the log. */
const warningIntervalMs = 60_000

/** Takes a server's clients from their first packet to the end of their handshake, within its limits. */
export class Handshakes {
  readonly timeoutMs: number
  health: Health = healthy
  readonly authenticator: Authenticator | undefined
  /** Admitted clients that are not open yet, with or without a link. */
  private places = 0
  private readonly greeted = new Set<Session>()
  /** They count as connected on their own side, and may have sent calls already. */
  private readonly welcomed = new Set<Session>()
  private isClosed = false
  private nextWarningAt = 0

  constructor(
    private readonly endpoint: Endpoint,
    private readonly settings: ServerSettings,
  ) {
    const { authenticate, handshakeTimeoutMs } = settings
    this.authenticator =
      authenticate === undefined ? undefined : new Authenticator(authenticate, endpoint.settings.logger)
    this.timeoutMs = handshakeTimeoutMs
  }

  /** Every client that has had its welcome. */
  get clients(): Session[] {
    return [...this.endpoint.sessions, ...this.welcomed]
  }

  admit(entrance: Entrance): Admission | string {
    const { maxConnections, maxHandshakes } = this.settings
    if (this.endpoint.connectionCount + this.places >= maxConnections) {
      return this.turnAway(`${maxConnections} connections (maxConnections)`)
    }
    if (this.places >= maxHandshakes) return this.turnAway(`${maxHandshakes} handshakes (maxHandshakes)`)
    this.places++
    const deadline = performance.now() + this.timeoutMs
    return {
      fill: (link) => void this.receive(link, entrance, deadline),
      giveUp: () => void this.places--,
    }
  }

  /** Turns away the clients that have had no welcome. */
  close(): void {
    this.isClosed = true
    for (const session of this.greeted) session.abort(closing())
  }

  private turnAway(limit: string): string {
    if (performance.now() >= this.nextWarningAt) {
      this.nextWarningAt = performance.now() + warningIntervalMs
      this.endpoint.settings.logger.warn({}, `Turning clients away, at the limit of ${limit}.`)
    }
    return `it has its limit of ${limit}`
  }

  private async receive(link: Link, entrance: Entrance, deadline: number): Promise<void> {
    const { endpoint } = this
    const session = new Session(link, endpoint, 1)
    const timer = setTimeout(() => session.abort(this.tooSlow()), Math.max(0, deadline - performance.now()))
    try {
      await this.shakeHands(session, entrance)
      if (!session.isClosed) endpoint.open(session)
    } catch (thrown) {
      const error = toRpcError(thrown, 'INTERNAL', 'The handshake failed')
      endpoint.settings.logger.debug({ peer: link.address, code: error.code }, 'A handshake failed.')
      session.abort(error)
    } finally {
      clearTimeout(timer)
      this.greeted.delete(session)
      this.welcomed.delete(session)
      this.places--
    }
    if (!session.hasOpened) return
    endpoint.announce(session)
    session.handshakeInbox.forward()
  }

  private async shakeHands(session: Session, entrance: Entrance): Promise<void> {
    if (this.isClosed) throw closing()
    this.greeted.add(session)
    const hello = await this.awaitHello(session, entrance)
    if (hello === undefined) return session.leave()
    const regions = await admit(session, hello, this.authenticator)
    this.greeted.delete(session)
    this.welcomed.add(session)
    await welcome(session, regions, { ...this.health, ...workerField() })
  }

  /** Undefined for a client that has been sent on. It comes back on another link, and must find its place free. */
  private async awaitHello({ handshakeInbox, outbox }: Session, entrance: Entrance): Promise<Frame | undefined> {
    const first = await handshakeInbox.take(FrameType.hello, FrameType.probe)
    if (first.type === FrameType.probe) {
      outbox.post(FrameType.offer, 0, encodeFields({ ...entrance.offer, ...workerField() }))
      // Clients that took a second turn at the primary to fall back to TCP would all skip every other worker.
      return isClusterWorker() ? handshakeInbox.take(FrameType.hello) : undefined
    }
    const other = entrance.nextWorker !== undefined && followsRedirects(first) ? entrance.nextWorker() : undefined
    if (other === undefined) return first
    outbox.post(FrameType.offer, 0, encodeFields(other))
    return undefined
  }

  private tooSlow(): RpcError {
    return new RpcError('DEADLINE_EXCEEDED', `The handshake took over ${this.timeoutMs} ms (handshakeTimeoutMs).`)
  }
}

function workerField(): { worker?: true } {
  return isClusterWorker() ? { worker: true } : {}
}

function closing(): RpcError {
  return new RpcError('UNAVAILABLE', 'The server is closing.')
}
