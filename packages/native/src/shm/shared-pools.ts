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
  private hasEnded = false
  /** Made only for one who has to wait. */
  private ended: Promise<void> | undefined
  private settle: (() => void) | undefined

  constructor(
    private readonly grants: SharedPools,
    readonly id: number,
    readonly addr: bigint,
    readonly rkey: number,
  ) {}

  withdraw(peerStopped: boolean): MaybePromise {
    if (peerStopped) this.grants.end(this)
    return this.hasEnded ? undefined : this.whenEnded()
  }

  onEnded(): void {
    this.hasEnded = true
    this.settle?.()
  }

  private whenEnded(): Promise<void> {
    this.ended ??= new Promise((settle) => {
      this.settle = settle
    })
    return this.ended
  }
}

/**
 * This end's memory in the peer's hands. A pool is passed whole at its first grant, so later ones cost no system call.
 * Nothing can take it back: a grant ends when the peer says that it has stopped, or its socket ends.
 */
export class SharedPools {
  private readonly pools = new Map<Slab, SharedPool>()
  /** The grants that the peer may still use. */
  private readonly open = new IdTable<SharedGrant>()
  private nextGrantId = 0
  private nextPoolId = 1
  private refusal: RpcError | undefined
  private onNoneOpen: (() => void) | undefined

  constructor(private readonly socket: ControlSocket) {}

  grant(extent: Extent): LinkGrant | Promise<LinkGrant> {
    const pool = this.pools.get(extent.slab)
    return pool?.isSent ? this.openGrant(pool, extent) : this.shareAndGrant(extent)
  }

  /** Later grants fail with `error`. */
  stop(error: RpcError): void {
    this.refusal ??= error
    for (const slab of this.pools.keys()) this.forget(slab)
  }

  /** Calls back once the peer can touch none of this end's memory, which may be at once. */
  whenNoneOpen(listener: () => void): void {
    if (this.open.size === 0) listener()
    else this.onNoneOpen = listener
  }

  onPeerEnd(): void {
    for (const grant of this.open.all()) this.end(grant)
  }

  end(grant: SharedGrant): void {
    grant.onEnded()
    if (this.open.delete(grant.id) && this.open.size === 0) this.onNoneOpen?.()
  }

  private async shareAndGrant(extent: Extent): Promise<LinkGrant> {
    if (this.refusal !== undefined) throw this.refusal
    const pool = this.pools.get(extent.slab) ?? this.share(extent.slab)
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

  private share(slab: Slab): SharedPool {
    if (!(slab instanceof MemfdSlab)) {
      throw new RpcError('FAILED_PRECONDITION', 'Cannot grant heap memory over shm://. Take the block from a pool.')
    }
    if (this.pools.size >= maxPools) {
      const remedy = 'Use fewer and larger pools, or close some.'
      throw new RpcError('RESOURCE_EXHAUSTED', `Cannot share more than ${maxPools} pools with one peer. ${remedy}`)
    }
    const id = this.nextPoolId++
    const sent = this.socket.send({ kind: 'pool', id, byteLength: slab.byteLength }, slab).catch((cause: unknown) => {
      this.forget(slab)
      const message = `Cannot pass a pool to the peer (${messageOf(cause)}). Raise \`ulimit -n\`, or free some memory.`
      throw new RpcError('RESOURCE_EXHAUSTED', message, { cause })
    })
    const stopWatching = slab.onClose(() => {
      this.pools.delete(slab)
      // If this is lost, the peer keeps its mapping until the link closes.
      this.socket.send({ kind: 'poolClosed', id }).catch(() => {})
    })
    const pool = { id, sent, isSent: false, stopWatching }
    this.pools.set(slab, pool)
    return pool
  }

  private forget(slab: Slab): void {
    this.pools.get(slab)?.stopWatching()
    this.pools.delete(slab)
  }
}
