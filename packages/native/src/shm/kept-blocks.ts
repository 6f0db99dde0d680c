import { type ForeignMemory, RpcError } from '@rdma-rpc/core'
import type { MemfdSlab } from '../memory/memfd-slab.js'
import type { ControlSocket } from './control-socket.js'

interface Kept {
  readonly id: number
  readonly offset: number
}

/**
 * The peer's memory that has become blocks of this end. While the link is open, frames tell the peer when it has one
 * back. After that the socket does, and stays open for it.
 */
export class KeptBlocks {
  private readonly kept = new Set<Kept>()
  /** Of each pool: one for the link, which is all that a pool without an entry has, and one for each block. */
  private readonly users = new WeakMap<MemfdSlab, number>()
  private onLastReturned: (() => void) | undefined = undefined

  constructor(private readonly socket: ControlSocket) {}

  get isEmpty(): boolean {
    return this.kept.size === 0
  }

  add(id: number, slab: MemfdSlab, offset: number, byteLength: number, onRelease: () => void): ForeignMemory {
    if (offset % 64 !== 0 || offset + byteLength > slab.byteLength) {
      throw new RpcError('OUT_OF_RANGE', "Cannot keep the peer's memory: the range is no block of its pool.")
    }
    const kept = { id, offset }
    this.kept.add(kept)
    this.users.set(slab, (this.users.get(slab) ?? 1) + 1)
    const release = (): void => {
      this.leavePool(slab)
      this.giveBack(kept)
      onRelease()
    }
    return { slab, offset, memory: slab.memoryFor(offset, byteLength), release }
  }

  /** The pool is unmapped once neither the link nor any block uses it. */
  leavePool(slab: MemfdSlab): void {
    const users = (this.users.get(slab) ?? 1) - 1
    this.users.set(slab, users)
    if (users === 0) void slab.close()
  }

  /** In place of shutting the socket down, which would give everything back. */
  leave(onLastReturned: () => void): void {
    this.onLastReturned = onLastReturned
    const told = [...this.kept].map((kept) => this.socket.send({ kind: 'kept', ...kept }))
    // If one is lost, the peer must wait for the end of the socket, as it does for a lost return.
    Promise.all(told)
      .then(() => this.socket.send({ kind: 'leaving' }))
      .catch(() => {})
  }

  private giveBack(kept: Kept): void {
    this.kept.delete(kept)
    if (this.onLastReturned === undefined) return
    if (this.isEmpty) this.onLastReturned()
    else this.socket.send({ kind: 'returned', ...kept }).catch(() => {})
  }
}
