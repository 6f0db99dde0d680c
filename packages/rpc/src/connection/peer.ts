import type { PeerCertificate } from 'node:tls'
import { type Access, type Link, RpcError, type Span, type Transport } from '@rdma-rpc/core'
import type { Cancellable, Client } from '../api/calls.js'
import type { CloseOptions, Grant, Peer, ReadableRegion, RemoteRegion, WritableRegion } from '../api/peer.js'
import type { Caller } from '../calls/caller.js'
import { createClient } from '../calls/client.js'
import type { CallEndpoint } from '../calls/host.js'
import type { Router } from '../calls/router.js'
import type { Service } from '../contract/contract.js'
import type { MethodSpec } from '../contract/method-spec.js'
import { compareSwap, fetchAdd } from '../memory/atomics.js'
import type { OwnGrants } from '../memory/own-grants.js'
import type { PeerGrants } from '../memory/peer-grants.js'
import { transfer } from '../memory/transfer.js'
import type { Outbox } from '../wire/outbox.js'
import { graceOf } from './drain.js'
import type { Health } from './health.js'

/** What stands behind a peer. */
export interface PeerSession {
  readonly link: Link
  readonly endpoint: CallEndpoint
  readonly outbox: Outbox
  readonly caller: Caller
  readonly grants: OwnGrants
  readonly peerGrants: PeerGrants
  readonly address: string
  readonly auth: unknown
  readonly health: Health
  readonly hasOpened: boolean
  readonly takesCalls: boolean
  readonly takesNestedCalls: boolean
  readonly watchers: Set<() => void>
  readonly closed: Promise<void>
  readonly closedBy: RpcError | undefined
  onPong: ((id: number) => void) | undefined
  close(graceMs: number): Promise<void>
}

/** What users hold of a session. */
export class SessionPeer implements Peer {
  readonly address: string
  readonly transport: Transport
  readonly certificate: PeerCertificate | undefined
  ejected = false
  readonly #session: PeerSession

  constructor(session: PeerSession) {
    this.address = session.address
    this.transport = session.link.transport
    this.certificate = session.link.certificate
    this.#session = session
  }

  static sessionOf(peer: Peer): PeerSession {
    return (peer as SessionPeer).#session
  }

  get auth(): unknown {
    return this.#session.auth
  }

  client<S extends Service>(service: S, ...surplus: []): Client<S> {
    return createClient(service, new PeerRouter(this.#session), surplus)
  }

  async close(options?: CloseOptions): Promise<void> {
    await this.#session.close(graceOf(options))
  }

  region<A extends Access>(name: string, access: A): RemoteRegion<A> {
    return this.#session.peerGrants.region(name, access) as unknown as RemoteRegion<A>
  }

  grant<A extends Access>(span: Span, access: A, ...surplus: []): Promise<Grant<A>> {
    return this.#session.grants.grant(span, access, 'The span to grant', surplus) as unknown as Promise<Grant<A>>
  }

  read(
    from: ReadableRegion | readonly ReadableRegion[],
    into: Span | readonly Span[],
    options?: Cancellable,
  ): Promise<void> {
    return transfer(this.#session.peerGrants, 'read', from, into, options)
  }

  write(
    to: WritableRegion | readonly WritableRegion[],
    from: Span | readonly Span[],
    options?: Cancellable,
  ): Promise<void> {
    return transfer(this.#session.peerGrants, 'write', to, from, options)
  }

  fetchAdd(at: RemoteRegion<'rw'>, offset: number, add: bigint, ...surplus: []): Promise<bigint> {
    return fetchAdd(this.#session.peerGrants, at, offset, add, surplus)
  }

  compareSwap(at: RemoteRegion<'rw'>, offset: number, expected: bigint, next: bigint, ...surplus: []): Promise<bigint> {
    return compareSwap(this.#session.peerGrants, at, offset, expected, next, surplus)
  }
}

/** Sends every call to one connection, and never to a later one. */
class PeerRouter implements Router {
  readonly endpoint: CallEndpoint
  readonly retries = 0
  readonly needsEncoded = false

  constructor(private readonly session: PeerSession) {
    this.endpoint = session.endpoint
  }

  pick(): Caller | undefined {
    const { session } = this
    return session.takesCalls || session.takesNestedCalls ? session.caller : undefined
  }

  unavailable(spec: MethodSpec): RpcError {
    const { address, closedBy: cause, hasOpened } = this.session
    const state = cause ? `has ended. ${cause.message}` : hasOpened ? 'is closing.' : 'is still in its handshake.'
    return new RpcError('UNAVAILABLE', `Cannot call ${spec.name}: the connection to ${address} ${state}`, { cause })
  }

  whenChanged(listener: () => void): (() => void) | undefined {
    const { watchers, hasOpened, closedBy } = this.session
    if (hasOpened || closedBy !== undefined) return undefined
    watchers.add(listener)
    return () => watchers.delete(listener)
  }
}
