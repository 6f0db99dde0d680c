import { type Extent, IdTable, type LinkGrant, messageOf, RpcError, type Slab } from '@rdma-rpc/core'
import { MemfdSlab } from '../memory/memfd-slab.js'
import type { ControlSocket } from './control-socket.js'
import { maxPools } from './protocol.js'

interface SharedPool {
  readonly id: number
  /** Undefined once the peer can receive it. */
  sending: Promise<void> | undefined
  readonly stopWatching: () => void
}

const hasEnded = Promise.resolve()

class SharedGrant implements LinkGrant {
  /** Made only for one who has to wait. */
  private ended: Promise<void> | undefined
  private settle: (() => void) | undefined

  constructor(
    private readonly grants: Grants,
    readonly id: number,
    readonly addr: bigint,
    readonly rkey: number,
  ) {}

  withdraw(peerStopped: boolean): Promise<void> {
    if (peerStopped) this.grants.end(this)
    this.ended ??= new Promise((settle) => {
      this.settle = settle
    })
    return this.ended
  }

  onEnded(): void {
    this.settle?.()
    this.ended = hasEnded
  }
}

/**
 * This end's memory in the peer's hands. A pool is passed whole at its first grant, so later ones cost no system call.
 * Nothing can take it back: a grant ends when the peer says that it has stopped, or its socket ends.
 */
export class Grants {
  private readonly pools = new Map<Slab, SharedPool>()
  /** The grants that the peer may still use. */
  private readonly open = new IdTable<SharedGrant>()
  private nextGrantId = 0
  private nextPoolId = 1
  private refusal: RpcError | undefined
  private onNoneOpen: (() => void) | undefined

  constructor(private readonly socket: ControlSocket) {}

  async grant({ slab, offset }: Extent): Promise<LinkGrant> {
    if (this.refusal !== undefined) throw this.refusal
    const pool = this.pools.get(slab) ?? this.share(slab)
    if (pool.sending !== undefined) {
      await pool.sending
      pool.sending = undefined
      if (this.refusal !== undefined) throw this.refusal
    }
    const grant = new SharedGrant(this, this.nextGrantId++, BigInt(offset), pool.id)
    this.open.add(grant)
    return grant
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

  private share(slab: Slab): SharedPool {
    if (!(slab instanceof MemfdSlab)) {
      throw new RpcError('FAILED_PRECONDITION', 'Cannot grant heap memory over shm://. Take the block from a pool.')
    }
    if (this.pools.size >= maxPools) {
      const remedy = 'Use fewer and larger pools, or close some.'
      throw new RpcError('RESOURCE_EXHAUSTED', `Cannot share more than ${maxPools} pools with one peer. ${remedy}`)
    }
    const id = this.nextPoolId++
    const sending = this.socket
      .send({ kind: 'pool', id, byteLength: slab.byteLength }, slab)
      .catch((cause: unknown) => {
        this.forget(slab)
        const message = `Cannot pass a pool to the peer (${messageOf(cause)}). Raise \`ulimit -n\`, or free some memory.`
        throw new RpcError('RESOURCE_EXHAUSTED', message, { cause })
      })
    const stopWatching = slab.onClose(() => {
      this.pools.delete(slab)
      // If this is lost, the peer keeps its mapping until the link closes.
      this.socket.send({ kind: 'poolClosed', id }).catch(() => {})
    })
    const pool = { id, sending, stopWatching }
    this.pools.set(slab, pool)
    return pool
  }

  private forget(slab: Slab): void {
    this.pools.get(slab)?.stopWatching()
    this.pools.delete(slab)
  }
}
