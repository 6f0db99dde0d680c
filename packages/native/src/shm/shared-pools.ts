import { type Extent, IdTable, type LinkGrant, type MaybePromise, messageOf, RpcError, type Slab } from '@rdma-rpc/core'
import { MemfdSlab } from '../memory/memfd-slab.js'
import type { ControlSocket } from './control-socket.js'
import { maxPools } from './protocol.js'

interface SharedPool {
  readonly id: number
  readonly sent: Promise<void>
  isSent: boolean
  readonly stopWatching: () => void
}

class SharedGrant implements LinkGrant {
  /** Resolve the promises of `withdraw`. Most grants end without anyone having to wait. */
  waiters: (() => void)[] | undefined = undefined

  constructor(
    private readonly grants: SharedPools,
    readonly id: number,
    readonly addr: bigint,
    readonly rkey: number,
  ) {}

  withdraw(peerStopped: boolean): MaybePromise {
    return peerStopped ? this.grants.end(this) : this.grants.awaitEnd(this)
  }
}

/**
 * This end's memory in the peer's hands. A pool is passed whole at its first grant, so later ones cost no system call.
 * Nothing can take it back: a grant ends when the peer says that it has stopped, or its socket ends.
 */
export class SharedPools {
  private readonly pools = new Map<Slab, SharedPool>()
  /** Passed a second time, for blocks that are given away, as the peer keeps the descriptors of these alone. */
  private readonly movedPools = new Map<Slab, SharedPool>()
  /** The grants that the peer may still use. */
  private readonly open = new IdTable<SharedGrant>()
  /** The open grants by their place, once the peer has begun to name those that it keeps. */
  private places: Map<string, Place> | undefined = undefined
  private peerHasLeft = false
  private nextGrantId = 0
  private nextPoolId = 1
  private refusal: RpcError | undefined = undefined

  constructor(
    private readonly socket: ControlSocket,
    /** `isEmpty` or `isSettled` may have turned true. */
    private readonly onChange: () => void,
  ) {}

  get isEmpty(): boolean {
    return this.open.size === 0
  }

  /** Whether the peer can touch nothing but the blocks that it keeps. */
  get isSettled(): boolean {
    return this.isEmpty || this.peerHasLeft
  }

  grant(extent: Extent, isMoved: boolean): LinkGrant | Promise<LinkGrant> {
    const pools = isMoved ? this.movedPools : this.pools
    const pool = pools.get(extent.slab)
    return pool?.isSent ? this.openGrant(pool, extent) : this.shareAndGrant(extent, pools)
  }

  /** Later grants fail with `error`. */
  stop(error: RpcError): void {
    this.refusal ??= error
    for (const pools of [this.pools, this.movedPools]) for (const slab of pools.keys()) forget(slab, pools)
  }

  /** A block that went back and forth can have several grants, and be kept more than once. */
  countKept(poolId: number, offset: number, change: 1 | -1): void {
    this.places ??= placesOf(this.open.all())
    const place = this.places.get(`${poolId} ${offset}`)
    if (place === undefined) return
    place.keepers += change
    if (place.keepers === 0) for (const grant of place.grants) this.end(grant)
  }

  /** Ends all grants but those that the peer keeps. */
  onPeerLeaving(): void {
    this.peerHasLeft = true
    for (const grant of this.open.all()) if (!this.places?.get(placeOf(grant))?.keepers) this.end(grant)
    this.onChange()
  }

  onPeerEnd(): void {
    for (const grant of this.open.all()) this.end(grant)
  }

  end(grant: SharedGrant): undefined {
    if (!this.open.delete(grant.id)) return
    if (grant.waiters !== undefined) for (const resolve of grant.waiters) resolve()
    if (this.isEmpty) this.onChange()
  }

  awaitEnd(grant: SharedGrant): MaybePromise {
    if (this.open.get(grant.id) === undefined) return undefined
    return new Promise((resolve) => {
      grant.waiters = [...(grant.waiters ?? []), resolve]
    })
  }

  private async shareAndGrant(extent: Extent, pools: Map<Slab, SharedPool>): Promise<LinkGrant> {
    if (this.refusal !== undefined) throw this.refusal
    const pool = pools.get(extent.slab) ?? this.share(extent.slab, pools)
    await pool.sent
    if (this.refusal !== undefined) throw this.refusal
    pool.isSent = true
    return this.openGrant(pool, extent)
  }

  private openGrant(pool: SharedPool, { offset }: Extent): LinkGrant {
    const grant = new SharedGrant(this, this.nextGrantId++, BigInt(offset), pool.id)
    this.open.add(grant)
    return grant
  }

  private share(slab: Slab, pools: Map<Slab, SharedPool>): SharedPool {
    if (!(slab instanceof MemfdSlab)) {
      throw new RpcError('FAILED_PRECONDITION', 'Cannot grant heap memory over shm://. Take the block from a pool.')
    }
    if (this.pools.size + this.movedPools.size >= maxPools) {
      const remedy = 'Use fewer and larger pools, or close some.'
      throw new RpcError('RESOURCE_EXHAUSTED', `Cannot share more than ${maxPools} pools with one peer. ${remedy}`)
    }
    const id = this.nextPoolId++
    const kind = pools === this.movedPools ? 'movedPool' : 'pool'
    const sent = this.socket.send({ kind, id, byteLength: slab.byteLength }, slab).catch((cause: unknown) => {
      forget(slab, pools)
      const message = `Cannot pass a pool to the peer (${messageOf(cause)}). Raise \`ulimit -n\`, or free some memory.`
      throw new RpcError('RESOURCE_EXHAUSTED', message, { cause })
    })
    const stopWatching = slab.onClose(() => {
      pools.delete(slab)
      // If this is lost, the peer keeps its mapping until the link closes.
      this.socket.send({ kind: 'poolClosed', id }).catch(() => {})
    })
    const pool = { id, sent, isSent: false, stopWatching }
    pools.set(slab, pool)
    return pool
  }
}

function forget(slab: Slab, pools: Map<Slab, SharedPool>): void {
  pools.get(slab)?.stopWatching()
  pools.delete(slab)
}

interface Place {
  readonly grants: SharedGrant[]
  keepers: number
}

function placeOf({ rkey, addr }: SharedGrant): string {
  return `${rkey} ${addr}`
}

function placesOf(grants: readonly SharedGrant[]): Map<string, Place> {
  const places = new Map<string, Place>()
  for (const grant of grants) {
    const place = places.get(placeOf(grant)) ?? { grants: [], keepers: 0 }
    place.grants.push(grant)
    places.set(placeOf(grant), place)
  }
  return places
}
