import { performance } from 'node:perf_hooks'
import {
  type Extent,
  type LinkStats,
  type MaybePromise,
  protocolError,
  type RemoteKey,
  RpcError,
  toRpcError,
} from '@rdma-rpc/core'
import { isSystemError } from '../addon.js'
import type { MappingHandle, MemfdSlab } from '../memory/memfd-slab.js'
import { bindings } from './bindings.js'
import type { ControlSocket } from './control-socket.js'
import { chargeSlice, defer, sliceHasRoom } from './copy-slices.js'
import { maxPools } from './protocol.js'

type Direction = 'read' | 'write'

const unreachable = (error: unknown): RpcError => toRpcError(error, 'OUT_OF_RANGE', "Cannot reach the peer's memory")

/** The peer's pools, mapped into this process. */
export class PeerMemory {
  /** An error stands for a pool for which this process had no address space. */
  private readonly pools = new Map<number, MemfdSlab | RpcError>()
  private refusal: RpcError | undefined
  private readonly native = bindings()

  constructor(
    private readonly socket: ControlSocket,
    private readonly stats: LinkStats,
  ) {}

  /** For the packet that is being handled. */
  add(id: number, byteLength: number): void {
    if (this.refusal !== undefined) return
    if (this.pools.has(id)) throw protocolError(`it passed pool ${id} twice`)
    if (this.pools.size >= maxPools) throw protocolError(`it passed more than ${maxPools} pools`)
    try {
      this.pools.set(id, this.socket.mapAttachment(byteLength))
    } catch (error) {
      // Any other failure ends the link, so that the next link is passed the pool again.
      if (!(error instanceof RpcError && isSystemError(error.cause))) throw error
      this.pools.set(id, error)
    }
  }

  remove(id: number): void {
    const pool = this.pools.get(id)
    this.pools.delete(id)
    if (!(pool instanceof RpcError)) void pool?.close()
  }

  copy(direction: Direction, key: RemoteKey, extent: Extent): MaybePromise {
    if (!sliceHasRoom()) return defer(this.copyNow.bind(this, direction, key, extent))
    try {
      this.copyNow(direction, key, extent)
      return undefined
    } catch (error) {
      return Promise.reject(error)
    }
  }

  async atomic({ rkey }: RemoteKey, operation: (mapping: MappingHandle) => bigint): Promise<bigint> {
    const operate = (): bigint => {
      const began = performance.now()
      try {
        return operation(this.find(rkey).mapping)
      } catch (error) {
        throw unreachable(error)
      } finally {
        chargeSlice(began)
      }
    }
    return sliceHasRoom() ? operate() : defer(operate)
  }

  /** No operation touches the peer's memory after this: those that wait, and later ones, fail with `error`. */
  stop(error: RpcError): void {
    this.refusal ??= error
    for (const id of this.pools.keys()) this.remove(id)
  }

  private copyNow(direction: Direction, { rkey, addr }: RemoteKey, extent: Extent): void {
    const began = performance.now()
    try {
      const { mapping } = this.find(rkey)
      if (direction === 'read') {
        this.native.mappingRead(mapping, addr, extent.bytes())
        this.stats.bytesReceived += extent.byteLength
      } else {
        this.native.mappingWrite(mapping, addr, extent.bytes())
        this.stats.bytesSent += extent.byteLength
      }
    } catch (error) {
      throw unreachable(error)
    } finally {
      chargeSlice(began)
    }
  }

  private find(id: number): MemfdSlab {
    // A key can overtake its pool, which is then waiting in the socket.
    if (!this.pools.has(id)) this.socket.receive(4 * maxPools)
    const pool = this.refusal ?? this.pools.get(id)
    if (pool === undefined) {
      throw new RpcError(
        'FAILED_PRECONDITION',
        "Cannot reach the peer's memory: its pool is closed or was never granted.",
      )
    }
    if (pool instanceof RpcError) throw pool
    return pool
  }
}
