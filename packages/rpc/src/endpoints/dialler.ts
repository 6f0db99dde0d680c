import type { ConnectionOptions } from 'node:tls'
import {
  type Address,
  dialTcp,
  FrameType,
  formatAddress,
  type Link,
  messageOf,
  type NetworkAddress,
  parseAddress,
  RpcError,
  toRpcError,
} from '@rdma-rpc/core'
import type { ConnectOptions } from '../api/endpoints.js'
import { greet, saysWorker } from '../connection/handshake.js'
import { Session } from '../connection/session.js'
import { Fields } from '../wire/fields.js'
import type { Endpoint } from './endpoint.js'
import { dialLink } from './links.js'
import { hostOf, type Offer, offeredAddress, readOffer } from './offer.js'
import { within } from './time-limit.js'

/** A worker can exit between its offer and the client's return, and the next one then makes its own. */
const maxProbes = 3

/** Where to connect to. A resolved name has its address here, and keeps its name for TLS. */
export interface Target {
  readonly address: Address
  readonly tls: ConnectionOptions | undefined
}

/** Why each faster link is not used. */
type Reasons = { shm?: string; rdma?: string }

/** Makes a client's sessions: it chooses the link, dials it, and runs the handshake. */
export class Dialler {
  private readonly loggedFallbacks = new Set<string>()

  constructor(
    private readonly endpoint: Endpoint,
    private readonly credentials: ConnectOptions['credentials'],
    private readonly timeoutMs: number,
  ) {}

  /** The session is not open yet, and keeps the frames that arrive. */
  dial({ address, tls }: Target, stop: AbortSignal): Promise<Session> {
    return within(this.timeoutMs, stop, address, async (signal) => {
      if (address.scheme === 'auto' && tls === undefined) return this.dialAuto(address, signal, maxProbes)
      const session = this.sessionOn(await this.dialLink(address, signal, tls))
      const { transport } = session.link
      const redirect = await this.greet(session, signal, transport !== 'tcp')
      if (redirect === undefined || transport === 'tcp') return session
      session.abandon(sentOn())
      const worker = offeredAddress(readOffer(redirect), transport, hostOf(parseAddress(session.address)))
      return this.dialWorker(worker, address, signal)
    })
  }

  /** If that worker has just gone, or cannot be reached, the one that holds the shared address serves. */
  private async dialWorker(worker: Address | undefined, shared: Address, signal: AbortSignal): Promise<Session> {
    try {
      if (worker !== undefined) return await this.shakeHands(await this.dialOffered(worker, signal), signal)
    } catch (error) {
      if (!isAbsence(error) || signal.aborted) throw error
    }
    return this.shakeHands(await this.dialLink(shared, signal), signal)
  }

  /** Shared memory if its socket is on this host, else RDMA, else TCP again. */
  private async dialAuto(address: NetworkAddress, signal: AbortSignal, probesLeft: number): Promise<Session> {
    const { logger, poll, rdma } = this.endpoint.settings
    const link = await dialTcp(address, { logger, poll, rdma, signal })
    const probe = this.sessionOn(link)
    const { offer, isWorker } = await this.converse(probe, signal, askForOffer)
    // A worker waits for a hello on this connection. Any other server closes it.
    if (!isWorker) probe.abandon(sentOn())
    try {
      // A name can stand for several servers, and the port is that of the one which answered.
      const { faster, reasons } = await this.dialFaster(offer, link.remoteIp ?? address.host, signal)
      if (faster !== undefined) probe.abandon(sentOn())
      const session =
        faster === undefined && isWorker ? probe : this.sessionOn(faster ?? (await this.dialLink(address, signal)))
      await this.greet(session, signal, false)
      const { transport } = session.link
      if (transport !== 'shm') this.logFallback(address, transport, reasons)
      return session
    } catch (error) {
      probe.abandon(sentOn())
      if (!isWorker || !isAbsence(error) || signal.aborted || probesLeft === 1) throw error
      return this.dialAuto(address, signal, probesLeft - 1)
    }
  }

  private async dialFaster(
    offer: Offer,
    host: string,
    signal: AbortSignal,
  ): Promise<{ faster?: Link; reasons: Reasons }> {
    const reasons: Reasons = {}
    for (const scheme of ['shm', 'rdma'] as const) {
      const offered = offeredAddress(offer, scheme, host)
      try {
        if (offered !== undefined) return { faster: await this.dialOffered(offered, signal, offer.rdmaHosts), reasons }
        reasons[scheme] = 'The server does not offer it.'
      } catch (error) {
        signal.throwIfAborted()
        reasons[scheme] = messageOf(error)
      }
    }
    return { reasons }
  }

  /** A fabric that drops our packets must leave time for the fallback. */
  private dialOffered(address: Address, signal: AbortSignal, hosts?: readonly string[]): Promise<Link> {
    const limitMs = Math.min(this.timeoutMs / 2, 10_000)
    const { logger, poll, rdma } = this.endpoint.settings
    return within(limitMs, signal, address, (limited) =>
      dialLink(address, { logger, poll, rdma, hosts, signal: limited }),
    )
  }

  private dialLink(address: Address, signal: AbortSignal, tls?: ConnectionOptions): Promise<Link> {
    const { logger, poll, rdma } = this.endpoint.settings
    return dialLink(address, { logger, poll, rdma, signal }, tls)
  }

  private sessionOn(link: Link): Session {
    return new Session(link, this.endpoint, 0)
  }

  private async shakeHands(link: Link, signal: AbortSignal): Promise<Session> {
    const session = this.sessionOn(link)
    await this.greet(session, signal, false)
    return session
  }

  private greet(session: Session, signal: AbortSignal, followsRedirects: boolean): Promise<Fields | undefined> {
    return this.converse(session, signal, () => greet(session, this.credentials, followsRedirects))
  }

  /** Ends the session if `talk` fails, or the signal fires meanwhile. */
  private async converse<T>(session: Session, signal: AbortSignal, talk: (session: Session) => Promise<T>): Promise<T> {
    const giveUp = (thrown: unknown): RpcError => {
      const error = toRpcError(thrown, 'INTERNAL', `Cannot connect to ${session.address}`)
      session.abort(error, new RpcError('CANCELLED', 'The client gave up.'))
      return error
    }
    const onAbort = (): void => void giveUp(signal.reason)
    signal.addEventListener('abort', onAbort)
    try {
      signal.throwIfAborted()
      return await talk(session)
    } catch (thrown) {
      throw giveUp(thrown)
    } finally {
      signal.removeEventListener('abort', onAbort)
    }
  }

  private logFallback(address: Address, transport: 'rdma' | 'tcp', reasons: Reasons): void {
    if (this.loggedFallbacks.has(transport)) return
    this.loggedFallbacks.add(transport)
    const fields = { address: formatAddress(address), transport, reasons }
    this.endpoint.settings.logger[transport === 'tcp' ? 'warn' : 'info'](
      fields,
      `auto:// falls back to ${transport}://.`,
    )
  }
}

async function askForOffer(session: Session): Promise<{ offer: Offer; isWorker: boolean }> {
  session.outbox.post(FrameType.probe, 0)
  const fields = Fields.of(await session.handshakeInbox.take(FrameType.offer))
  return { offer: readOffer(fields), isWorker: saysWorker(fields) }
}

function sentOn(): RpcError {
  return new RpcError('CANCELLED', 'The offer has arrived.')
}

/** As against a refusal, which any other worker would repeat. */
function isAbsence(error: unknown): boolean {
  return error instanceof RpcError && (error.code === 'UNAVAILABLE' || error.code === 'DEADLINE_EXCEEDED')
}
