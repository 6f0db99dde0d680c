import type { PeerCertificate } from 'node:tls'
import { RpcError } from '@rdma-rpc/core'
import type { CloseOptions, Peer } from '../api/peer.js'
import { graceOf } from '../connection/drain.js'

interface PeerConnection {
  readonly address: string
  readonly certificate: PeerCertificate | undefined
  close(graceMs: number): Promise<void>
}

/** The caller of one gRPC call. */
export class GrpcPeer implements Peer {
  readonly address: string
  readonly transport = 'tcp'
  readonly ejected = false
  readonly #connection: PeerConnection
  readonly #auth: unknown

  constructor(connection: PeerConnection, auth: unknown) {
    this.address = connection.address
    this.#connection = connection
    this.#auth = auth
  }

  get certificate(): PeerCertificate | undefined {
    return this.#connection.certificate
  }

  get auth(): unknown {
    return this.#auth
  }

  async close(options?: CloseOptions): Promise<void> {
    await this.#connection.close(graceOf(options))
  }

  client(): never {
    throw notOverGrpc('client')
  }

  region(): never {
    throw notOverGrpc('region')
  }

  grant(): Promise<never> {
    return Promise.reject(notOverGrpc('grant'))
  }

  read(): Promise<never> {
    return Promise.reject(notOverGrpc('read'))
  }

  write(): Promise<never> {
    return Promise.reject(notOverGrpc('write'))
  }

  fetchAdd(): Promise<never> {
    return Promise.reject(notOverGrpc('fetchAdd'))
  }

  compareSwap(): Promise<never> {
    return Promise.reject(notOverGrpc('compareSwap'))
  }
}

function notOverGrpc(method: string): RpcError {
  return new RpcError(
    'UNIMPLEMENTED',
    `The handler needs peer.${method}(), which gRPC cannot carry. Call this method with an rdma-rpc client.`,
  )
}
