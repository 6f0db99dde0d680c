import type { ConnectionOptions } from 'node:tls'
import {
  type Address,
  Cancellation,
  dialTcp,
  FrameType,
  formatAddress,
  type Link,
  messageOf,
  type NetworkAddress,
  RpcError,
  toRpcError,
} from '@rdma-rpc/core'
import type { ConnectOptions } from '../api/endpoints.js'
import { greet } from '../connection/handshake.js'
import { Session } from '../connection/session.js'
import { Fields } from '../wire/fields.js'
import type { Offer } from './auto-listener.js'
import type { Endpoint } from './endpoint.js'
import { dialLink } from './links.js'

/** A server can point a client only at a socket of this form, not at any other on the client's host. */
const offeredName = /^auto-[0-9a-f]{32}$/

/** Where to connect to. A resolved name has its address here, and keeps its name for TLS. */
export interface Target {
  readonly address: Address
  readonly tls: ConnectionOptions | undefined
}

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
      const choosesLink = address.scheme === 'auto' && tls === undefined
      const link = await (choosesLink ? this.chooseLink(address, signal) : this.dialLink(address, signal, tls))
      return this.converse(link, signal, (session) => greet(session, this.credentials).then(() => session))
    })
  }

  private dialLink(address: Address, signal: AbortSignal, tls?: ConnectionOptions): Promise<Link> {
    const { logger, poll, rdma } = this.endpoint.settings
    return dialLink(address, { logger, poll, rdma, signal }, tls)
  }

  /** Ends the session if `talk` fails, or the signal fires meanwhile. */
  private async converse<T>(link: Link, signal: AbortSignal, talk: (session: Session) => Promise<T>): Promise<T> {
    const session = new Session(link, this.endpoint, 0)
    const giveUp = (thrown: unknown): RpcError => {
      const error = toRpcError(thrown, 'INTERNAL', `Cannot connect to ${link.address}`)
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

  /** Shared memory if its socket is on this host, else RDMA, else TCP again. */
  private async chooseLink(address: NetworkAddress, signal: AbortSignal): Promise<Link> {
    const { logger, poll, rdma } = this.endpoint.settings
    const probe = await dialTcp(address, { logger, poll, rdma, signal })
    const { shm, rdmaPort } = await this.converse(probe, signal, askForOffer)
    // A name can stand for several servers, and the port is that of the one which answered.
    const host = probe.remoteIp ?? address.host
    const reasons: { shm?: string; rdma?: string } = {}
    const candidates: ['shm' | 'rdma', Address | undefined][] = [
      ['shm', shm === undefined ? undefined : { scheme: 'shm', name: shm }],
      ['rdma', rdmaPort === undefined ? undefined : { scheme: 'rdma', host, port: rdmaPort }],
    ]
    for (const [scheme, candidate] of candidates) {
      reasons[scheme] = 'The server does not offer it.'
      if (candidate === undefined) continue
      try {
        // A fabric that drops our packets must leave time for TCP.
        const limitMs = Math.min(this.timeoutMs / 2, 10_000)
        const link = await within(limitMs, signal, candidate, (limited) => this.dialLink(candidate, limited))
        if (scheme === 'rdma') this.logFallback('info', address, 'rdma', { shm: reasons.shm })
        return link
      } catch (error) {
        signal.throwIfAborted()
        reasons[scheme] = messageOf(error)
      }
    }
    const link = await this.dialLink(address, signal)
    this.logFallback('warn', address, 'tcp', reasons)
    return link
  }

  private logFallback(level: 'info' | 'warn', address: Address, transport: string, reasons: object): void {
    if (this.loggedFallbacks.has(transport)) return
    this.loggedFallbacks.add(transport)
    const fields = { address: formatAddress(address), transport, reasons }
    this.endpoint.settings.logger[level](fields, `auto:// falls back to ${transport}://.`)
  }
}

async function askForOffer(session: Session): Promise<Offer> {
  session.outbox.post(FrameType.probe, 0)
  const fields = Fields.of(await session.handshakeInbox.take(FrameType.offer))
  const offer: Offer = {}
  if (fields.has('rdmaPort')) offer.rdmaPort = fields.integer('rdmaPort', 1, 65_535)
  // A later release may name its sockets otherwise, and its other links still serve.
  if (fields.has('shm') && offeredName.test(fields.text('shm'))) offer.shm = fields.text('shm')
  session.abandon(new RpcError('CANCELLED', 'The offer has arrived.'))
  return offer
}

/** Runs a dial with a signal that fires, with an RpcError, at the timeout or with `outer`. */
async function within<T>(
  timeoutMs: number,
  outer: AbortSignal,
  address: Address,
  dial: (signal: AbortSignal) => Promise<T>,
): Promise<T> {
  const controller = new AbortController()
  const what = `Connecting to ${formatAddress(address)}`
  const cancellation = new Cancellation({ signal: outer, timeoutMs }, what, (error) => controller.abort(error))
  try {
    return await dial(controller.signal)
  } finally {
    cancellation.stop()
  }
}
