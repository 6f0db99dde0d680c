import { checkOptionNames, invalid, type OptionNames } from '@rdma-rpc/core'
import type { BalanceOptions, EndpointOptions, ServerOptions } from '../api/endpoints.js'

export const endpointOptionNames: OptionNames<EndpointOptions> = {
  expose: true,
  pool: true,
  use: true,
  logger: true,
  maxMessageBytes: true,
  maxMetadataBytes: true,
  maxDepth: true,
  maxQueuedBytes: true,
  maxBufferedBytes: true,
  maxCallsPerConnection: true,
  streamWindowBytes: true,
  revokeTimeoutMs: true,
  rdma: true,
  poll: true,
  keepalive: true,
}

const ofServer: OptionNames<ServerOptions> = {
  ...endpointOptionNames,
  authenticate: true,
  tls: true,
  reflection: true,
  monitor: true,
  maxConnections: true,
  maxHandshakes: true,
  handshakeTimeoutMs: true,
  shedLoad: true,
  maxMemoryBytes: true,
}

const ofClient: OptionNames<BalanceOptions> = {
  ...endpointOptionNames,
  signal: true,
  timeoutMs: true,
  credentials: true,
  tls: true,
  reconnect: true,
  retries: true,
  connections: true,
  balance: true,
  maxCallsPerServer: true,
  outlierDetection: true,
  resolveIntervalMs: true,
}

// One object may serve both ends, so each tolerates the other's names, except those that would seem to guard this end.

const notOfServer = {
  credentials: 'To check those of its clients, give it authenticate',
  signal: 'To stop it, call close()',
  timeoutMs: 'A caller sets the deadline of its call, and handshakeTimeoutMs bounds the handshake',
}

const notOfClient = { authenticate: 'Give it credentials to send, or tls to verify the server' }

export function checkServerOptionNames(options: ServerOptions<unknown>): void {
  checkOptionNames('createServer()', options, ofServer, ofClient)
  refuseMisplaced('createServer()', options, notOfServer)
}

export function checkConnectOptionNames(options: BalanceOptions): void {
  checkOptionNames('connect()', options, ofClient, ofServer)
  refuseMisplaced('connect()', options, notOfClient)
}

function refuseMisplaced(owner: string, options: object, remedies: Record<string, string>): void {
  for (const [name, remedy] of Object.entries(remedies)) {
    if (Reflect.get(options, name) !== undefined) throw invalid(`"${name}" is no option of ${owner}. ${remedy}.`)
  }
}
