import { invalid } from '@rdma-rpc/core'
import type { BalanceOptions, EndpointOptions, ServerOptions } from '../api/endpoints.js'
import { checkOptionNames, type OptionNames } from '../options.js'

const ofBoth: OptionNames<EndpointOptions> = {
  expose: true,
  use: true,
  logger: true,
  maxMessageBytes: true,
  maxMetadataBytes: true,
  maxDepth: true,
  maxQueuedBytes: true,
  maxBufferedBytes: true,
  streamWindowBytes: true,
  revokeTimeoutMs: true,
  rdma: true,
  poll: true,
  keepalive: true,
}

const ofServer: OptionNames<ServerOptions> = {
  ...ofBoth,
  authenticate: true,
  tls: true,
  reflection: true,
  maxConnections: true,
  maxCallsPerConnection: true,
  maxHandshakes: true,
  handshakeTimeoutMs: true,
}

const ofClient: OptionNames<BalanceOptions> = {
  ...ofBoth,
  signal: true,
  timeoutMs: true,
  credentials: true,
  tls: true,
  reconnect: true,
  retries: true,
  balance: true,
  resolveIntervalMs: true,
}

// One object may serve both ends, so each tolerates the other's names, except those that suggest a check of the peer.

export function checkServerOptionNames(options: ServerOptions<unknown>): void {
  checkOptionNames('createServer()', options, ofServer, ofClient)
  if ((options as BalanceOptions).credentials === undefined) return
  throw invalid('"credentials" is no option of createServer(). To check those of its clients, give it authenticate.')
}

export function checkConnectOptionNames(options: BalanceOptions): void {
  checkOptionNames('connect()', options, ofClient, ofServer)
  if ((options as ServerOptions).authenticate === undefined) return
  throw invalid('"authenticate" is no option of connect(). Give it credentials to send, or tls to verify the server.')
}
