import type { TlsOptions } from 'node:tls'
import {
  checkFlag,
  checkObject,
  checkOptionNames,
  invalid,
  listenForSockets,
  type NetworkAddress,
  parseAddress,
} from '@rdma-rpc/core'
import type { Server } from './api/endpoints.js'
import { protocolHostOf } from './endpoints/server.js'
import { GrpcListener } from './grpc/listener.js'
import { checkOrigins } from './grpc/origins.js'

export interface GrpcOptions {
  /**
   * Default: the server's `tls`. Other options still check clients' certificates as the server does, unless they say
   * otherwise. `false` serves without TLS even if the server has it, as behind a sidecar.
   */
  tls?: TlsOptions | false
  /** Answers the health service without `authenticate`, as Kubernetes' probes need. Default false. */
  publicHealth?: boolean
  /** The other origins whose pages may call from a browser, such as `https://shop.example`. Default: none. */
  allowedOrigins?: readonly string[]
}

/**
 * Serves the server's `protobufService`s to gRPC clients on `host:port`, with health and reflection, until the server
 * closes. Resolves to the bound address in the same form; port 0 picks one.
 */
export async function serveGrpc<Auth>(
  server: Server<Auth>,
  address: string,
  options: GrpcOptions = {},
): Promise<string> {
  const host = protocolHostOf(server, 'serveGrpc()')
  checkOptionNames('serveGrpc()', options, { tls: true, publicHealth: true, allowedOrigins: true })
  const where = parseHostPort(address)
  const listener = new GrpcListener(host, address, {
    tls: chooseTls(options.tls, host.tls),
    publicHealth: checkFlag('publicHealth', options.publicHealth ?? false),
    allowedOrigins: checkOrigins(options.allowedOrigins ?? []),
  })
  const bound = await host.listen(address, listener, () =>
    listenForSockets(where, host.endpoint.settings.logger, listener),
  )
  return bound.slice('tcp://'.length)
}

function parseHostPort(text: string): NetworkAddress {
  try {
    return parseAddress(`tcp://${text.replace(/^tcp:\/\//i, '')}`) as NetworkAddress
  } catch {
    throw invalid(`Cannot serve gRPC on ${JSON.stringify(text)}. Write host:port, as in 0.0.0.0:50051 or [::]:50051.`)
  }
}

function chooseTls(given: GrpcOptions['tls'], ofServer: TlsOptions | undefined): TlsOptions | undefined {
  if (given === false) return undefined
  if (given === undefined) return ofServer
  const { requestCert, rejectUnauthorized, ca, crl } = ofServer ?? {}
  const own = Object.entries(checkObject('tls', given)).filter(([, value]) => value !== undefined)
  const chosen: TlsOptions = Object.fromEntries(own)
  if (ofServer !== undefined && dropsClientCheck(chosen, ofServer)) {
    throw invalid(
      'The tls of serveGrpc() must say how to check clients, because the server does so by its pskCallback, pfx or ' +
        "SNICallback. Give it ca and requestCert, or requestCert: false, or leave tls out to use the server's.",
    )
  }
  return { requestCert, rejectUnauthorized, ca, crl, ...chosen }
}

/** These checks are part of the server's own identity. Without a `ca`, Node.js would trust every public authority. */
function dropsClientCheck(own: TlsOptions, { pskCallback, requestCert, ca, pfx, SNICallback }: TlsOptions): boolean {
  if (own.requestCert === false) return false
  if (pskCallback && !own.pskCallback && !own.requestCert) return true
  return Boolean(requestCert && !ca && (pfx || SNICallback) && !(own.ca || own.pfx || own.SNICallback))
}
