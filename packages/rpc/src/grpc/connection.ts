import { createServer as createHttp1Server } from 'node:http'
import { createServer, type Http2ServerRequest, type Http2ServerResponse, type ServerHttp2Session } from 'node:http2'
import type { Socket } from 'node:net'
import type { PeerCertificate, TLSSocket } from 'node:tls'
import {
  type Admission,
  clearTimeout,
  type Logger,
  peerAddressOf,
  RpcError,
  setTimeout,
  verifiedCertificate,
} from '@rdma-rpc/core'
import { Callee, type CalleeHost } from '../calls/callee.js'
import type { Authenticator } from '../connection/authenticator.js'
import type { Endpoint, ForeignConnection } from '../endpoints/endpoint.js'
import type { ProtocolHost } from '../endpoints/protocol-host.js'
import type { Settings } from '../endpoints/settings.js'
import { type AccountHolder, MemoryAccount } from '../load/memory-budget.js'
import { BufferBudget } from '../streams/host.js'
import { noSource } from './decoded-payload.js'
import { OpenRequests } from './open-requests.js'
import { GrpcPeer } from './peer.js'
import { GrpcSender } from './sender.js'

const MiB = 2 ** 20
/** What all streams of a connection may have on their way here. Each stream's own window is the real bound. */
const connectionWindowBytes = 16 * MiB
/** How long a drained connection waits for its client to hang up. */
const lingerMs = 2000
/** How long the statuses of the calls that a close has cut off may take to be written. */
const flushMs = 250

type RequestListener = (request: Http2ServerRequest, response: Http2ServerResponse) => void

/**
 * One client's HTTP connection, as the calls on it see it. It counts as a handshake until its first call has been
 * admitted, so that strangers cannot keep connections open.
 */
export class GrpcConnection implements CalleeHost, AccountHolder, ForeignConnection {
  readonly endpoint: Endpoint
  readonly settings: Settings
  readonly logger: Logger
  readonly authenticator: Authenticator | undefined
  readonly address: string
  readonly account: MemoryAccount
  readonly budget: BufferBudget
  readonly sender: GrpcSender
  readonly callee: Callee
  /** Each call has a peer of its own, with its `auth`. */
  readonly peer: GrpcPeer
  readonly requests = new OpenRequests(() => this.endIfDrained())
  readonly peerWindowBytes: number
  readonly peerHasDrained = false
  readonly source = noSource
  readonly closed: Promise<void>
  certificate: PeerCertificate | undefined = undefined
  closedBy: RpcError | undefined = undefined
  /** A public health check opens the connection too, but proves nothing about its client. */
  hasAuthenticated = false
  /** Held until the first call has been admitted. */
  private admission: Admission | undefined
  private session: ServerHttp2Session | undefined = undefined
  private isClosing = false
  private readonly timers: NodeJS.Timeout[]
  private lastPing = Promise.resolve()
  private nextPing: Promise<void> | undefined = undefined
  private writtenAtCheck = -1
  private readAtCheck = 0

  constructor(
    { endpoint, handshakes }: ProtocolHost,
    private socket: Socket,
    admission: Admission,
  ) {
    this.endpoint = endpoint
    this.settings = endpoint.settings
    this.logger = this.settings.logger
    this.authenticator = handshakes.authenticator
    this.address = peerAddressOf(socket)
    this.admission = admission
    this.peerWindowBytes = this.settings.streamWindowBytes
    this.account = new MemoryAccount(endpoint.memory)
    this.budget = new BufferBudget(this.settings.maxBufferedBytes)
    this.sender = new GrpcSender(this.settings, this.account)
    this.callee = new Callee(this)
    this.peer = new GrpcPeer(this, undefined)
    endpoint.memory.holders.add(this)
    this.timers = [setTimeout(() => this.isOpen || void this.close(lingerMs), handshakes.timeoutMs).unref()]
    this.closed = new Promise((resolve) => socket.once('close', () => resolve(this.end())))
  }

  get isOpen(): boolean {
    return this.admission === undefined
  }

  get unsentBytes(): number {
    return this.sender.unsentBytes
  }

  /** An idle client is not pinged, since some read their socket only during a call. */
  get wasHeard(): boolean {
    return this.session === undefined || this.requests.size === 0 || this.socket.bytesRead !== this.readAtCheck
  }

  set wasHeard(_: boolean) {
    this.readAtCheck = this.socket.bytesRead
  }

  /** `socket` is the accepted one, or the TLS socket over it. Neither server listens: each only speaks its protocol. */
  serve(socket: Socket, onRequest: RequestListener): void {
    const { streamWindowBytes, maxMetadataBytes, maxQueuedBytes, maxBufferedBytes } = this.settings
    this.socket = socket.on('error', () => {})
    const secured = socket as Partial<TLSSocket>
    this.certificate = verifiedCertificate(secured)
    if (secured.encrypted && secured.alpnProtocol !== 'h2') {
      // Connect takes the requests of both versions alike.
      createHttp1Server(onRequest as never).emit('connection', socket)
      return
    }
    const settings = { initialWindowSize: streamWindowBytes, maxHeaderListSize: 2 * maxMetadataBytes + 8192 }
    // Node's own limit would reset streams before the server's limits can answer them.
    const maxSessionMemory = Math.min(Math.ceil((maxQueuedBytes + maxBufferedBytes) / MiB) + 10, 2 ** 20)
    createServer({ settings, maxSessionMemory }, onRequest)
      .on('session', (session) => {
        this.session = session
        session.setLocalWindowSize(connectionWindowBytes)
      })
      .emit('connection', socket)
    socket.resume()
  }

  onCallAdmitted(): void {
    if (this.admission === undefined || this.closedBy !== undefined) return
    this.admission.giveUp()
    this.admission = undefined
    this.endpoint.addForeign(this)
  }

  close(graceMs: number): Promise<void> {
    if (this.closedBy !== undefined) return this.closed
    if (graceMs === 0) this.abandon(shuttingDown())
    else {
      // Not `close`, after which Node.js would send no more pings.
      if (!this.isClosing && this.session?.destroyed === false) this.session.goaway()
      this.isClosing = true
      this.after(graceMs, () => this.cutOff())
      this.endIfDrained()
    }
    return this.closed
  }

  abandon(error: RpcError): void {
    this.closedBy ??= error
    // The socket goes first, so that clients see a lost connection and not their calls' cancellation.
    this.socket.destroy()
    this.callee.close(error)
  }

  drop(err: RpcError, reason: string): void {
    this.logger.warn({ peer: this.address, err }, `Dropping a connection that ${reason}.`)
    this.endpoint.memory.holders.delete(this)
    this.abandon(err)
    this.sender.closeCalls()
  }

  hasStalled(): boolean {
    const hasStalled = this.socket.bytesWritten === this.writtenAtCheck
    this.writtenAtCheck = this.unsentBytes > 0 ? this.socket.bytesWritten : -1
    return hasStalled
  }

  ping(): void {
    void this.roundTrip()
  }

  /** Resolves once all that the client has sent until now has been read, or never will be. Callers share pings. */
  roundTrip(): Promise<void> {
    this.nextPing ??= this.lastPing.then(() => {
      this.nextPing = undefined
      this.lastPing = new Promise((resolve) => {
        if (this.session?.destroyed === false) this.session.ping(() => resolve())
        else resolve()
      })
      return this.lastPing
    })
    return this.nextPing
  }

  traffic(): ReturnType<ForeignConnection['traffic']> {
    return { bytesSent: this.socket.bytesWritten ?? 0, bytesReceived: this.socket.bytesRead, sends: 0, creditStalls: 0 }
  }

  /** A graceful close waits for the responses, which end later than their calls. */
  noteProgress(): void {}

  private endIfDrained(): void {
    if (!this.isClosing || this.requests.size > 0) return
    if (this.session === undefined) this.socket.destroySoon()
    else this.session.close()
    this.after(lingerMs, () => this.abandon(shuttingDown()))
  }

  /** Each call gets a status, because grpc-js takes a reset connection for INTERNAL once it has seen a GOAWAY. */
  private cutOff(): void {
    for (const call of this.sender.calls.values()) call.onEnd(shuttingDown())
    this.after(flushMs, () => this.abandon(shuttingDown()))
  }

  private after(ms: number, run: () => void): void {
    if (ms !== Infinity && this.closedBy === undefined) this.timers.push(setTimeout(run, ms))
  }

  private end(): void {
    this.abandon(new RpcError('UNAVAILABLE', `The connection to ${this.address} has ended.`))
    this.sender.closeCalls()
    for (const timer of this.timers) clearTimeout(timer)
    this.admission?.giveUp()
    this.endpoint.memory.holders.delete(this)
    this.endpoint.removeForeign(this)
  }
}

function shuttingDown(): RpcError {
  return new RpcError('UNAVAILABLE', 'The server is shutting down.')
}
