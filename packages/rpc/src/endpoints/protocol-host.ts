// How a server lets another protocol, such as gRPC, serve its handlers.
import type { TlsOptions } from 'node:tls'
import type { LinkListener } from '@rdma-rpc/core'
import type { Endpoint } from './endpoint.js'
import type { Handshakes } from './handshakes.js'

export interface Protocol {
  onHealthChanged(): void
  /** Lets running calls finish for up to `graceMs`. A later call can only bring the end forward. */
  drain(graceMs: number): Promise<unknown>
}

export interface ProtocolHost {
  readonly endpoint: Endpoint
  readonly handshakes: Handshakes
  readonly tls: TlsOptions | undefined
  readonly hasReflection: boolean
  /** Starts a listener that closes with the server, and resolves to its address. */
  listen(address: string, protocol: Protocol, start: () => Promise<LinkListener>): Promise<string>
}
