import type { PeerCertificate } from 'node:tls'
import type { Access, Span, Transport } from '@rdma-rpc/core'
import type { Cancellable, Client, Handlers } from '../api/calls.js'
import type { ConnectionStats, RpcConnection } from '../api/endpoints.js'
import type { CloseOptions, Grant, Peer, ReadableRegion, RemoteRegion, WritableRegion } from '../api/peer.js'
import { createClient } from '../calls/client.js'
import { graceOf } from '../connection/drain.js'
import type { Session } from '../connection/session.js'
import type { Service } from '../contract/contract.js'
import { rejectNextTurn } from '../support/promises.js'
import type { BackendSet } from './backend-set.js'

export class ClientConnection implements RpcConnection {
  readonly #backends: BackendSet

  constructor(backends: BackendSet) {
    this.#backends = backends
    backends.endpoint.publishStats(() => this.stats())
  }

  client<S extends Service>(service: S, ...surplus: []): Client<S> {
    return createClient(service, this.#backends, surplus)
  }

  add<S extends Service>(service: S, handlers: Handlers<S>, ...surplus: []): this {
    this.#backends.endpoint.add(service, handlers, surplus)
    return this
  }

  peers(): readonly Peer[] {
    return this.#backends.ready.map((session) => session.peer)
  }

  on(event: 'connect' | 'disconnect', listener: (peer: Peer) => void): this {
    this.#backends.endpoint.on(event, listener)
    return this
  }

  off(event: 'connect' | 'disconnect', listener: (peer: Peer) => void): this {
    this.#backends.endpoint.off(event, listener)
    return this
  }

  stats(): ConnectionStats {
    return this.#backends.stats()
  }

  async close(options?: CloseOptions): Promise<void> {
    const graceMs = graceOf(options)
    await this.#backends.endpoint.closeAfter(this.#backends.close(graceMs), graceMs)
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close()
  }
}

/** A connection to one address. As a peer it stands for the latest session, and fails as that does once it has ended. */
export class SingleConnection extends ClientConnection implements Peer {
  readonly #backends: BackendSet

  constructor(backends: BackendSet) {
    super(backends)
    this.#backends = backends
  }

  get #peer(): Peer {
    return (this.#backends.latest as Session).peer
  }

  /** Without a session the operation fails at once, and the reconnect needs the event loop. */
  #failingLater<T>(operation: Promise<T>): Promise<T> {
    return this.#backends.ready.length > 0 ? operation : operation.catch(rejectNextTurn)
  }

  get address(): string {
    return this.#peer.address
  }

  get transport(): Transport {
    return this.#peer.transport
  }

  get certificate(): PeerCertificate | undefined {
    return this.#peer.certificate
  }

  get auth(): unknown {
    return this.#peer.auth
  }

  get ejected(): boolean {
    return this.#peer.ejected
  }

  region<A extends Access>(name: string, access: A): RemoteRegion<A> {
    return this.#peer.region(name, access)
  }

  grant<A extends Access>(span: Span, access: A, ...surplus: []): Promise<Grant<A>> {
    return this.#failingLater(this.#peer.grant(span, access, ...surplus))
  }

  read(from: ReadableRegion, into: Span | readonly Span[], options?: Cancellable): Promise<void> {
    return this.#failingLater(this.#peer.read(from, into, options))
  }

  write(to: WritableRegion, from: Span | readonly Span[], options?: Cancellable): Promise<void> {
    return this.#failingLater(this.#peer.write(to, from, options))
  }

  fetchAdd(at: RemoteRegion<'rw'>, offset: number, add: bigint, ...surplus: []): Promise<bigint> {
    return this.#failingLater(this.#peer.fetchAdd(at, offset, add, ...surplus))
  }

  compareSwap(at: RemoteRegion<'rw'>, offset: number, expected: bigint, next: bigint, ...surplus: []): Promise<bigint> {
    return this.#failingLater(this.#peer.compareSwap(at, offset, expected, next, ...surplus))
  }
}
