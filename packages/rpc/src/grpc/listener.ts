import type { Http2ServerRequest, Http2ServerResponse } from 'node:http2'
import type { Socket } from 'node:net'
import type { TlsOptions } from 'node:tls'
import { createContextValues } from '@connectrpc/connect'
import type { UniversalServerResponse } from '@connectrpc/connect/protocol'
import { universalRequestFromNodeRequest, universalResponseToNodeResponse } from '@connectrpc/connect-node'
import { createTlsAcceptor, type TlsAcceptor } from '@rdma-rpc/core'
import type { Protocol, ProtocolHost } from '../endpoints/protocol-host.js'
import { GrpcCall } from './call.js'
import { GrpcConnection } from './connection.js'
import { screenOrigin } from './origins.js'
import { currentCall, Routes } from './routes.js'

export interface GrpcSettings {
  readonly tls: TlsOptions | undefined
  readonly publicHealth: boolean
  readonly allowedOrigins: Set<string>
}

/** Takes the sockets of one gRPC port, and hands each request to Connect. */
export class GrpcListener implements Protocol {
  private readonly connections = new Set<GrpcConnection>()
  private readonly routes: Routes
  private readonly tls: TlsAcceptor | undefined

  constructor(
    private readonly host: ProtocolHost,
    address: string,
    private readonly settings: GrpcSettings,
  ) {
    this.routes = new Routes(host, settings.publicHealth)
    // Many clients of gRPC-Web and JSON speak only HTTP/1.1.
    const tls = settings.tls && { ...settings.tls, ALPNProtocols: ['h2', 'http/1.1'] }
    this.tls = tls && createTlsAcceptor(tls, host.endpoint.settings.logger, address)
  }

  accept(socket: Socket): void {
    socket.on('error', () => {})
    // A peer that has already reset the connection has no address.
    const admission = socket.remoteAddress === undefined ? 'it has left' : this.host.handshakes.admit({})
    if (typeof admission === 'string') return void socket.destroy()
    const connection = new GrpcConnection(this.host, socket, admission)
    this.connections.add(connection)
    void connection.closed.then(() => this.connections.delete(connection))
    const serve = (accepted: Socket): void =>
      connection.serve(accepted, (request, response) => void this.onRequest(connection, request, response))
    if (this.tls === undefined) return void serve(socket)
    this.tls.accept(socket, (accepted, isSecured) => {
      if (isSecured) return void serve(accepted)
      connection.logger.info({ peer: connection.address }, 'A gRPC client did not use TLS, which this port requires.')
      socket.destroy()
    })
  }

  /** The connections stay for `drain`. */
  close(): void {}

  onHealthChanged(): void {
    this.routes.health.notify()
  }

  drain(graceMs: number): Promise<unknown> {
    this.routes.health.close()
    return Promise.all([...this.connections].map((connection) => connection.close(graceMs)))
  }

  private async onRequest(connection: GrpcConnection, request: Http2ServerRequest, response: Http2ServerResponse) {
    try {
      connection.track(request, response)
      if (!screenOrigin(request, response, this.settings.allowedOrigins)) return
      // Connect's GET has its message in the address, where it would be read before `authenticate` has run.
      if (request.method !== 'POST') return void response.writeHead(405, { allow: 'POST' }).end()
      const route = this.routes.find(request.url)
      const call = new GrpcCall(connection, route, request, response)
      const values = createContextValues().set(currentCall, call)
      const translated = universalRequestFromNodeRequest(request, response, undefined, values)
      dropEndlessTimeout(translated.header)
      const answer = await route.handle({ ...translated, body: call.readBody() })
      await universalResponseToNodeResponse(withReadableMessage(answer), response)
    } catch (err) {
      connection.logger.debug({ peer: connection.address, err }, 'A gRPC request was malformed or cut off.')
      if (response.headersSent) response.destroy(err as Error)
      else response.writeHead(400).end()
    }
  }
}

/** Connect escapes commas, colons and slashes in an error's message, and grpc-js would show them escaped. */
function withReadableMessage(answer: UniversalServerResponse): UniversalServerResponse {
  return {
    ...answer,
    // The trailers are complete only once the body has been read.
    get trailer() {
      const message = answer.trailer?.get('grpc-message')
      if (message) answer.trailer?.set('grpc-message', encodeURI(decodeURIComponent(message)))
      return answer.trailer
    },
  }
}

/** Connect would give a timeout of weeks to a timer, and Node.js would print a warning for each call. */
function dropEndlessTimeout(header: Headers): void {
  if (/^0*[1-9](\d{2,}H|\d{4,}M|\d{6,}S)$/.test(header.get('grpc-timeout') ?? '')) header.delete('grpc-timeout')
  if (Number(header.get('connect-timeout-ms')) >= 2 ** 31) header.delete('connect-timeout-ms')
}
