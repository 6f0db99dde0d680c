import type { ConnectionOptions, TlsOptions } from 'node:tls'
import type { Access, Logger, PathStats, PollMode, RdmaOptions, Span } from '@rdma-rpc/core'
import type { Service } from '../contract/contract.js'
import type { Awaitable, Cancellable, Client, Handlers, Metadata, Middleware, MiddlewareCall } from './calls.js'
import type { CloseOptions, Peer } from './peer.js'
import type { Pool } from './pool.js'

export type Exposed = Record<string, { span: Span; access: Access }>

/** `connections`, `activeCalls` and `pinnedBytes` are current; the rest count from the endpoint's creation. */
export interface Stats {
  connections: number
  /** Like `calls` and `failedCalls`, it counts both the calls made and the calls served. */
  activeCalls: number
  calls: number
  failedCalls: number
  bytesSent: number
  bytesReceived: number
  /** Batches of frames handed to the link: SENDs, ring publications or socket writes. */
  sends: number
  /** How often the link had no room, because the peer was behind. */
  creditStalls: number
  /** By this endpoint's RDMA connections, and by the thread's registered pools while it has such a connection. */
  pinnedBytes: number
  /** The paths of the open RDMA connections between hosts with several cards. Missing if there are none. */
  paths?: PathStats[]
}

/** `shedCalls` and the figures of batches count from the server's creation; the rest are current. */
export interface ServerStats extends Stats {
  /** Refused because they would have missed their deadline. They count as failed too. */
  shedCalls: number
  /** Calls that have arrived, and wait for their turn or their batch. */
  queuedCalls: number
  /** How long the oldest of those has waited. */
  queueDelayMs: number
  /** Batches that `batched` handlers have started. */
  batches: number
  /** The calls in those batches. */
  batchedCalls: number
  /** How long those calls have waited for their batch, in total. */
  batchWaitMs: number
  /** What counts against `maxMemoryBytes`. */
  memoryBytes: number
  maxMemoryBytes: number
}

export interface ConnectionStats extends Stats {
  /** Calls that wait in the client for a server with room, under `maxCallsPerServer`. */
  queuedCalls: number
  /** The connected servers that outlier detection has taken out. */
  ejectedServers: number
  /** How often it has done so. */
  ejections: number
}

export interface EndpointOptions<Auth = unknown> {
  /** Regions whose address and rkey each peer receives during connect, after authentication. */
  expose?: Exposed | ((peer: Peer<Auth>) => Awaitable<Exposed>)
  /** Where the spans that peers send arrive, as blocks. Without it a call that brings one fails. */
  pool?: Pool
  /** Runs around every call that this endpoint makes or serves, outermost first. */
  use?: Middleware<MiddlewareCall>[]
  /** A pino logger fits. Default: warnings and errors on standard error. */
  logger?: Logger
  /** The smaller of the two ends' values holds. Default 64 MiB. */
  maxMessageBytes?: number
  /** For the metadata of one call or reply. The smaller of the two ends' values holds. Default 32 KiB. */
  maxMetadataBytes?: number
  /** How deeply a value may nest. The smaller of the two ends' values holds. Default 128. */
  maxDepth?: number
  /** Unsent bytes a connection holds before further calls fail with RESOURCE_EXHAUSTED. Default 256 MiB. */
  maxQueuedBytes?: number
  /** What all streams that a connection receives may hold unread. Each counts with its whole window. Default 1 GiB. */
  maxBufferedBytes?: number
  /** The calls and streams that this end serves at once for one peer. Default 65,536. */
  maxCallsPerConnection?: number
  /** How far the peer may be ahead on one stream, and on all one-way messages together. Default 256 KiB. */
  streamWindowBytes?: number
  /** How long `revoke` waits for the peer to stop before it uses force. Default 10,000. */
  revokeTimeoutMs?: number
  rdma?: RdmaOptions
  /** Default 'adaptive'. */
  poll?: PollMode
  /** A peer that is quiet for `intervalMs` (default 10,000) is pinged, and has `timeoutMs` (20,000) to answer. */
  keepalive?: false | { intervalMs?: number; timeoutMs?: number }
}

type Falsy = false | 0 | 0n | '' | null | undefined

/** A function that returns nothing would refuse every client, so its result gets a type that nothing fits. */
type AuthResult<Auth> = unknown extends Auth
  ? unknown
  : // biome-ignore lint/suspicious/noConfusingVoidType: it is the result of such a function
    [Auth] extends [void]
    ? Awaitable<{ 'authenticate must return true or an identity to admit a client': never }>
    : Awaitable<Auth | Falsy>

export interface ServerOptions<Auth = undefined> extends EndpointOptions<Auth> {
  /**
   * Runs before any call or region. A truthy result admits the client, and becomes `peer.auth`. A falsy result or a
   * throw refuses it with UNAUTHENTICATED, or with the RpcError that was thrown.
   */
  authenticate?(credentials: Metadata, peer: Pick<Peer, 'address' | 'transport' | 'certificate'>): AuthResult<Auth>
  /** For `tcp://`. Add `requestCert` and `ca` for mutual TLS. */
  tls?: TlsOptions
  /** Lets authenticated clients list the services, as the `rdma-rpc` command does. Default true. */
  reflection?: boolean
  /** Lets authenticated clients watch its rates, errors, latency and memory, as `rdma-rpc top` does. Default false. */
  monitor?: boolean
  /** Default 10,000. */
  maxConnections?: number
  /** Clients that have connected, but not finished the handshake. Default 2,048. */
  maxHandshakes?: number
  /** Includes `authenticate` and `expose`. Default 20,000. */
  handshakeTimeoutMs?: number
  /** Refuses calls that would miss their deadline for want of capacity, with RESOURCE_EXHAUSTED. Default true. */
  shedLoad?: boolean
  /** What the server holds for all clients. Default: a quarter of the machine or container, shared by cluster workers. */
  maxMemoryBytes?: number
}

export interface Server<Auth = undefined> extends AsyncDisposable {
  add<S extends Service>(service: S, handlers: Handlers<S, Auth>): this
  /** `rdma://host:port`, `tcp://host:port`, `shm://name` or `auto://host:port`. Resolves to the bound address; port 0 picks one. */
  listen(address: string): Promise<string>
  /** Tells balancing clients whether to send calls here, for one service or for all. Calls that come are still served. */
  setServing(serving: boolean, service?: Service): void
  on(event: 'connection' | 'disconnect', listener: (peer: Peer<Auth>) => void): this
  stats(): Stats
  /** Refuses new calls, waits up to `graceMs` for the running ones, then aborts the rest. */
  close(options?: CloseOptions): Promise<void>
}

/** What `createServer` gives. A `Server` has less, for a test's double to implement. */
export interface RpcServer<Auth = undefined> extends Server<Auth> {
  stats(): ServerStats
  /** Removes a listener, however often it was added. */
  off(event: 'connection' | 'disconnect', listener: (peer: Peer<Auth>) => void): this
}

/** `signal` and `timeoutMs` (default 20,000) bound the first connect; `timeoutMs` bounds each reconnect too. */
export interface ConnectOptions extends EndpointOptions, Pick<Cancellable, 'signal' | 'timeoutMs'> {
  /** A function is asked again at every reconnect. */
  credentials?: Metadata | (() => Awaitable<Metadata>)
  tls?: ConnectionOptions
  /** On by default, once the first connect has succeeded. The pause doubles from `minMs` (100) to `maxMs` (5,000). */
  reconnect?: false | { minMs?: number; maxMs?: number }
  /** Applies only to idempotent methods and to calls that the protocol, not an error code, shows never ran. Default 0. */
  retries?: number
  /** How many of this client's calls and streams a server gets at once. Others wait here, in order. Default: no limit. */
  maxCallsPerServer?: number
}

export interface BalanceOptions extends ConnectOptions {
  /** How many to open to each address, up to 1,024. Default 1. */
  connections?: number
  /** Default 'round-robin'. */
  balance?: 'round-robin' | 'least-busy'
  /** Takes a server out for a while if its calls keep timing out or failing with UNAVAILABLE. Default true. */
  outlierDetection?: boolean
  /** How often the names are resolved again. A lost server leads to that too. Default 10,000. */
  resolveIntervalMs?: number
}

export interface Connection extends AsyncDisposable {
  client<S extends Service>(service: S): Client<S>
  /** Serves calls from the server. None is dispatched before the turn of the event loop in which `connect` resolves has ended. */
  add<S extends Service>(service: S, handlers: Handlers<S>): this
  /** The servers that are connected now. */
  peers(): readonly Peer[]
  on(event: 'connect' | 'disconnect', listener: (peer: Peer) => void): this
  stats(): Stats
  close(options?: CloseOptions): Promise<void>
}

/** What `connect` gives. A `Connection` has less, for a test's double to implement. */
export interface RpcConnection extends Connection {
  stats(): ConnectionStats
  /** Removes a listener, however often it was added. */
  off(event: 'connect' | 'disconnect', listener: (peer: Peer) => void): this
}
