import { inspect } from 'node:util'
import { type Access, invalid, type RemoteKey, RpcError, subspanLength } from '@rdma-rpc/core'
import type { Peer, RemoteRegion } from '../api/peer.js'
import { TravelsByReference } from '../encoding/context.js'
import { readU64, writeU64 } from '../wire/u64.js'
import type { MemoryHost } from './host.js'

/** One grant, as either end of its connection knows it. */
export interface Granted extends RemoteKey {
  readonly id: number
  readonly isOurs: boolean
  readonly access: Access
  readonly byteLength: number
  isRevoked: boolean
  /** How many of this end's operations may still touch it. */
  users: number
  /** Whether the peer has offered it as a span, so that it ends without a revocation. */
  isOffered?: boolean
}

export interface GrantTable {
  readonly host: MemoryHost
  find(id: number): Granted | undefined
}

/** What a region stands for, out of its user's reach. */
export interface Reach {
  readonly host: MemoryHost
  readonly granted: Granted
  readonly access: Access
  readonly offset: number
  readonly byteLength: number
}

/** On the wire an access is its index here. */
export const accesses = [undefined, 'r', 'w', 'rw'] as const

export function checkAccess(access: unknown, what: string): asserts access is Access {
  if (access === 'r' || access === 'w' || access === 'rw') return
  throw invalid(`${what} must be 'r', 'w' or 'rw'.`)
}

export function allows(held: Access, wanted: Access): boolean {
  return held === 'rw' || held === wanted
}

export class Region extends TravelsByReference {
  readonly #reach: Reach

  constructor(reach: Reach) {
    super()
    this.#reach = reach
  }

  static whole(host: MemoryHost, granted: Granted, access: Access): Region {
    return new Region({ host, granted, access, offset: 0, byteLength: granted.byteLength })
  }

  static reachOf(candidate: unknown): Reach | undefined {
    return typeof candidate === 'object' && candidate !== null && #reach in candidate ? candidate.#reach : undefined
  }

  get peer(): Peer {
    return this.#reach.host.peer
  }

  get access(): Access {
    return this.#reach.access
  }

  get addr(): bigint {
    return this.#reach.granted.addr + BigInt(this.#reach.offset)
  }

  get rkey(): number {
    return this.#reach.granted.rkey
  }

  get byteLength(): number {
    return this.#reach.byteLength
  }

  get home(): object {
    return this.#reach.host.outbox
  }

  subspan(offset: number, length?: number): Region {
    const reach = this.#reach
    const byteLength = subspanLength('region', reach.byteLength, offset, length)
    return new Region({ ...reach, offset: reach.offset + offset, byteLength })
  }

  /** Little-endian: u32 grant id, u8 whether the sender owns the memory, u8 access, u16 zero, u64 offset, u64 length. */
  writeReference(view: DataView, at: number): void {
    const { granted, access, offset, byteLength } = this.#reach
    if (granted.isRevoked) throw revoked()
    view.setUint32(at, granted.id, true)
    view.setUint32(at + 4, Number(granted.isOurs) | (accesses.indexOf(access) << 8), true)
    writeU64(view, at + 8, offset)
    writeU64(view, at + 16, byteLength)
  }

  [inspect.custom](): string {
    return `RemoteRegion { peer: ${this.peer.address}, access: ${this.access}, byteLength: ${this.byteLength} }`
  }
}

/** The reverse of `writeReference`. A grant that was revoked while its region was under way gives a region that is stale. */
export function readRegion(ours: GrantTable, theirs: GrantTable, view: DataView, at: number): Region {
  const id = view.getUint32(at, true)
  const isOurs = view.getUint8(at + 4) === 0
  const access = accesses[view.getUint8(at + 5)]
  const offset = readU64(view, at + 8)
  const byteLength = readU64(view, at + 16)
  const end = offset + byteLength
  if (access === undefined || !Number.isSafeInteger(end)) throw new Error('a region is malformed')
  const granted = (isOurs ? ours : theirs).find(id) ?? {
    id,
    isOurs,
    access,
    addr: 0n,
    rkey: 0,
    byteLength: end,
    isRevoked: true,
    users: 0,
  }
  if (end > granted.byteLength || !allows(granted.access, access)) throw new Error('a region exceeds its grant')
  return new Region({ host: ours.host, granted, access, offset, byteLength })
}

export function revoked(): RpcError {
  return new RpcError('FAILED_PRECONDITION', 'The region has been revoked. Get a new grant from its owner.')
}

/** For schemas, as in `z.custom(isRegion)`. */
export function isRegion(candidate: unknown): candidate is RemoteRegion {
  return Region.reachOf(candidate) !== undefined
}
