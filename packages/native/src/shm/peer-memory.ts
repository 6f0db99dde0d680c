import {
  type Direction,
  type ForeignMemory,
  keyOf,
  type LinkStats,
  type MaybePromise,
  protocolError,
  type RemoteKey,
  RpcError,
  type TransferRange,
} from '@rdma-rpc/core'
import { isSystemError } from '../addon.js'
import { type MappingHandle, MemfdSlab } from '../memory/memfd-slab.js'
import { bindings } from './bindings.js'
import type { ControlSocket } from './control-socket.js'
import { inSlice } from './copy-slices.js'
import type { KeptBlocks } from './kept-blocks.js'
import { maxPools } from './protocol.js'

/** From here on the source and the target together outgrow a core's share of the last cache. */
const leastStreamedBytes = 12 * 1024 * 1024
/** The source offset, target offset and length of each range. They are filled and read within one call. */
let triples = new Float64Array()

/** The peer's pools, mapped into this process. */
export class PeerMemory {
  /** An error stands for a pool for which this process had no address space. */
  private readonly pools = new Map<number, MemfdSlab | RpcError>()
  private refusal: RpcError | undefined = undefined
  private readonly native = bindings()

  constructor(
    private readonly socket: ControlSocket,
    private readonly stats: LinkStats,
    private readonly kept: KeptBlocks,
  ) {}

  /** For the packet that is being handled. */
  add(id: number, byteLength: number, isForMovedBlocks: boolean): void {
    if (this.refusal !== undefined) return
    if (this.pools.has(id)) throw protocolError(`it passed pool ${id} twice`)
    if (this.pools.size >= maxPools) throw protocolError(`it passed more than ${maxPools} pools`)
    try {
      this.pools.set(id, this.socket.mapAttachment(byteLength, isForMovedBlocks))
    } catch (error) {
      // Any other failure ends the link, so that the next link is passed the pool again.
      if (!(error instanceof RpcError && isSystemError(error.cause))) throw error
      this.pools.set(id, error)
    }
  }

  remove(id: number): void {
    const pool = this.pools.get(id)
    this.pools.delete(id)
    if (pool instanceof MemfdSlab) this.kept.leavePool(pool)
  }

  keep({ rkey, addr }: RemoteKey, byteLength: number, onRelease: () => void): ForeignMemory {
    return this.kept.add(rkey, this.find(rkey), Number(addr), byteLength, onRelease)
  }

  /** Throws if the range is outside the peer's pool. Once that pool is closed, the view reaches nothing. */
  bytesAt({ rkey, addr }: RemoteKey, byteLength: number): Uint8Array {
    return this.find(rkey).bytes(Number(addr), byteLength)
  }

  transfer(direction: Direction, ranges: readonly TransferRange[], transferBytes: number): MaybePromise {
    return inSlice((): undefined => {
      if (ranges.length > 1) this.copyRanges(direction, ranges)
      else this.copyRange(direction, ranges[0] as TransferRange, transferBytes >= leastStreamedBytes)
    })
  }

  async atomic({ rkey }: RemoteKey, operation: (mapping: MappingHandle) => bigint): Promise<bigint> {
    return inSlice(() => operation(this.find(rkey).mapping))
  }

  /** No operation touches the peer's memory after this: those that wait, and later ones, fail with `error`. */
  stop(error: RpcError): void {
    this.refusal ??= error
    for (const id of this.pools.keys()) this.remove(id)
  }

  private copyRange(direction: Direction, range: TransferRange, isStreaming: boolean): void {
    const { rkey, addr } = keyOf(range)
    const { extent } = range
    const { mapping } = this.find(rkey)
    if (direction === 'read') {
      this.native.mappingRead(mapping, addr, extent.bytes(), isStreaming)
      this.stats.bytesReceived += extent.byteLength
    } else {
      this.native.mappingWrite(mapping, addr, extent.bytes(), isStreaming)
      this.stats.bytesSent += extent.byteLength
    }
  }

  /** One call into the addon for each run of ranges between the same two pools. */
  private copyRanges(direction: Direction, ranges: readonly TransferRange[]): void {
    const isRead = direction === 'read'
    if (triples.length < 3 * ranges.length) triples = new Float64Array(3 * ranges.length)
    for (let next = 0; next < ranges.length; ) {
      const { key, extent } = ranges[next] as TransferRange
      const { slab } = extent
      if (!(slab instanceof MemfdSlab)) throw new Error('the span is heap memory')
      let filled = 0
      let bytes = 0
      for (let last = key, base = Number(key.addr); next < ranges.length; next++) {
        const range = ranges[next] as TransferRange
        if (range.key.rkey !== key.rkey || range.extent.slab !== slab) break
        if (range.key !== last) [last, base] = [range.key, Number(range.key.addr)]
        triples[filled++] = isRead ? base + range.offset : range.extent.offset
        triples[filled++] = isRead ? range.extent.offset : base + range.offset
        triples[filled++] = range.extent.byteLength
        bytes += range.extent.byteLength
      }
      const [from, to] = isRead ? [this.find(key.rkey), slab] : [slab, this.find(key.rkey)]
      this.native.mappingCopyRanges(from.mapping, to.mapping, triples.subarray(0, filled))
      this.stats[isRead ? 'bytesReceived' : 'bytesSent'] += bytes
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
