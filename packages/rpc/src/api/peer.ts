import type { PeerCertificate } from 'node:tls'
import type { Access, Span, Transport } from '@rdma-rpc/core'
import type { Service } from '../contract/contract.js'
// biome-ignore lint/suspicious/noImportCycles: the public types name each other: a peer makes calls, which have a peer
import type { Cancellable, Client } from './calls.js'

declare const brand: unique symbol

/**
 * A reference to granted memory. It can travel inside any MessagePack payload, and is valid on one connection only:
 * a call that carries one is never retried on another.
 */
export interface RemoteRegion<A extends Access = Access> {
  readonly [brand]: 'RemoteRegion'
  /** The other end of that connection. */
  readonly peer: Peer
  readonly access: A
  readonly addr: bigint
  readonly rkey: number
  readonly byteLength: number
  subspan(offset: number, length?: number): RemoteRegion<A>
}
export type ReadableRegion = RemoteRegion<'r' | 'rw'>
export type WritableRegion = RemoteRegion<'w' | 'rw'>

export interface Grant<A extends Access> extends RemoteRegion<A>, AsyncDisposable {
  /** Resolves once the peer can no longer touch the memory. */
  revoke(): Promise<void>
}

export interface CloseOptions {
  /** How long running calls may take to finish before they are aborted. Default 5,000. */
  graceMs?: number
}

/** The other end of one connection. */
export interface Peer<Auth = unknown> {
  readonly address: string
  readonly transport: Transport
  readonly certificate: PeerCertificate | undefined
  /** What `authenticate` returned. */
  readonly auth: Auth
  /** Whether outlier detection keeps a balancing client's calls away from this server for now. */
  readonly ejected: boolean
  /** Calls this very peer. A server reaches the services that a client has added. */
  client<S extends Service>(service: S): Client<S>
  close(options?: CloseOptions): Promise<void>
  /** What the peer exposed, exchanged during connect. Throws NOT_FOUND or PERMISSION_DENIED. */
  region<A extends Access>(name: string, access: A): RemoteRegion<A>
  /** Lets this peer, and no other, reach the span until the grant is revoked or its block released. */
  grant<A extends Access>(span: Span, access: A): Promise<Grant<A>>
  /** Either side may be a list, which is taken in order. The two sides must be of one length. */
  read(
    from: ReadableRegion | readonly ReadableRegion[],
    into: Span | readonly Span[],
    options?: Cancellable,
  ): Promise<void>
  /** Whatever is sent after this resolves reaches the peer after the bytes are visible to it. */
  write(
    to: WritableRegion | readonly WritableRegion[],
    from: Span | readonly Span[],
    options?: Cancellable,
  ): Promise<void>
  /** 64-bit atomics at an aligned offset. Both resolve to the old value. */
  fetchAdd(at: RemoteRegion<'rw'>, offset: number, add: bigint): Promise<bigint>
  compareSwap(at: RemoteRegion<'rw'>, offset: number, expected: bigint, next: bigint): Promise<bigint>
}
