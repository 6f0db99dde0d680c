import { isIP } from 'node:net'
import { type Address, builtins, type ListenOptions } from '@rdma-rpc/core'
import type { Fields } from '../wire/fields.js'

/** Where a server sends a client on to. It is told before authentication, so it holds no secret. */
export interface Offer {
  shm?: string
  rdmaPort?: number
  /** The addresses of a wildcard listener's cards, which can be on another network than TCP. */
  rdmaHosts?: readonly string[]
}

/** What one listener of a server does with a client before the handshake. */
export interface Entrance {
  /** The answer to a probe. */
  readonly offer?: Offer
  /** For each client that can be sent on: the worker whose turn it is, or undefined for this one. */
  nextWorker?(): Offer | undefined
}

export type ListenOptionsFor = (entrance: Entrance) => ListenOptions

/** A server can point a client only at a socket of this form, not at any other on the client's host. */
const offeredName = /^auto-[0-9a-f]{32}$/

const mostHosts = 32

/** An address of this process alone, on a link that can be offered. */
export function privateAddress(scheme: 'shm' | 'rdma', host: string): Address {
  return scheme === 'shm'
    ? { scheme, name: `auto-${builtins.crypto.randomBytes(16).toString('hex')}` }
    : { scheme, host, port: 0 }
}

export function offerOf(bound: Address): Offer {
  return bound.scheme === 'shm' ? { shm: bound.name } : { rdmaPort: bound.port }
}

export function readOffer(fields: Fields): Offer {
  const offer: Offer = {}
  if (fields.has('rdmaPort')) offer.rdmaPort = fields.integer('rdmaPort', 1, 65_535)
  if (fields.has('rdmaHosts')) offer.rdmaHosts = fields.names('rdmaHosts').slice(0, mostHosts).filter(isIP)
  // A later release may name its sockets otherwise, and its other links still serve.
  if (fields.has('shm') && offeredName.test(fields.text('shm'))) offer.shm = fields.text('shm')
  return offer
}

/** `host` is that of the server which made the offer. */
export function offeredAddress({ shm, rdmaPort }: Offer, scheme: 'shm' | 'rdma', host: string): Address | undefined {
  if (scheme === 'shm') return shm === undefined ? undefined : { scheme, name: shm }
  return rdmaPort === undefined ? undefined : { scheme, host, port: rdmaPort }
}

/** Shared memory has none. */
export function hostOf(address: Address): string {
  return address.scheme === 'shm' ? '' : address.host
}
