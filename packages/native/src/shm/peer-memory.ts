import { performance } from 'node:perf_hooks'
import { protocolError, Queue, type RemoteKey, RpcError, toRpcError } from '@rdma-rpc/core'
import type { MappingHandle, MemfdSlab } from '../memory/memfd-slab.js'
import type { ControlSocket } from './control-socket.js'
import { maxPools } from './protocol.js'

/** How long a thread copies before its event loop gets a turn. */
const sliceMs = 0.4
let spentMs = 0
/** The operations of all the thread's links that wait for that turn, in order. */
const deferred = new Queue<() => void>()

/**
 * A copy is synchronous, so a caller that awaits one after another would never leave the microtask queue. Once a slice
 * is spent, the rest wait for the event loop.
 */
function runInSlices(operation: () => void): void {
  if (deferred.length === 0 && spentMs < sliceMs) {
    runTimed(operation)
  } else {
    if (deferred.length === 0) setImmediate(runDeferred)
    deferred.push(operation)
  }
}

function runTimed(operation: () => void): void {
  const began = performance.now()
  operation()
  spentMs += performance.now() - began
}

function runDeferred(): void {
  spentMs = 0
  while (deferred.length > 0 && spentMs < sliceMs) runTimed(deferred.shift() as () => void)
  if (deferred.length > 0) setImmediate(runDeferred)
}

/** The peer's pools, mapped into this process. */
export class PeerMemory {
  /** An error stands for a pool that this process lacked the means to map. */
  private readonly pools = new Map<number, MemfdSlab | RpcError>()
  private refusal: RpcError | undefined

  constructor(private readonly socket: ControlSocket) {}

  /** For the packet that is being handled. */
  add(id: number, byteLength: number): void {
    if (this.refusal !== undefined) return
    if (this.pools.has(id)) throw protocolError(`it passed pool ${id} twice`)
    if (this.pools.size >= maxPools) throw protocolError(`it passed more than ${maxPools} pools`)
    try {
      this.pools.set(id, this.socket.mapAttachment(byteLength))
    } catch (error) {
      if (!(error instanceof RpcError) || error.code !== 'RESOURCE_EXHAUSTED') throw error
      this.pools.set(id, error)
    }
  }

  remove(id: number): void {
    const pool = this.pools.get(id)
    this.pools.delete(id)
    if (!(pool instanceof RpcError)) pool?.close()
  }

  access<Result>({ rkey }: RemoteKey, operation: (mapping: MappingHandle) => Result): Promise<Result> {
    return new Promise((resolve, reject) => {
      runInSlices(() => {
        try {
          resolve(operation(this.find(rkey).mapping))
        } catch (error) {
          reject(toRpcError(error, 'OUT_OF_RANGE', "Cannot reach the peer's memory"))
        }
      })
    })
  }

  /** No operation touches the peer's memory after this: those that wait, and later ones, fail with `error`. */
  stop(error: RpcError): void {
    this.refusal ??= error
    for (const id of this.pools.keys()) this.remove(id)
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
