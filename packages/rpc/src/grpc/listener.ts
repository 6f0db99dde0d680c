import type { Http2ServerRequest, Http2ServerResponse } from 'node:http2'
import type { Socket } from 'node:net'
import type { TlsOptions } from 'node:tls'
import { universalResponseToNodeResponse } from '@connectrpc/connect-node'
import { createTlsAcceptor, type TlsAcceptor } from '@rdma-rpc/core'
import type { Protocol, ProtocolHost } from '../endpoints/protocol-host.js'
import { GrpcCall } from './call.js'
import { GrpcConnection } from './connection.js'
import { screenOrigin } from './origins.js'
import { Routes } from './routes.js'
import { toConnectRequest, withReadableMessage } from './translation.js'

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
      connection.requests.add(request, response)
      if (!screenOrigin(request, response, this.settings.allowedOrigins)) return
      // Connect's GET has its message in the address, where it would be read before `authenticate` has run.
      if (request.method !== 'POST') return void response.writeHead(405, { allow: 'POST' }).end()
      const route = this.routes.find(request.url)
      const call = new GrpcCall(connection, route, request, response)
      const answer = await route.handle(toConnectRequest(request, call))
      await universalResponseToNodeResponse(withReadableMessage(answer), response)
    } catch (err) {
      connection.logger.debug({ peer: connection.address, err }, 'A gRPC request was cut off.')
      response.destroy(err as Error)
    }
  }
}
