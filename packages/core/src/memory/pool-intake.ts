import { constants } from 'node:buffer'
import { formatBytes, RpcError } from '../errors.js'
import { shortLived } from '../garbage.js'
import { PoolBlock } from './block.js'
import type { Lease } from './lease.js'
import type { LeaseTable, Wanted } from './lease-table.js'
import { alignedSize } from './range-allocator.js'
import type { Block } from './types.js'

/** What one call's input takes of a pool. */
export class InputAccount {
  bytes = 0
  waiting: IntakeRequest | undefined = undefined
}

/** The blocks of one arriving message. */
export interface IntakeRequest {
  readonly wanted: readonly Wanted[]
  /** Undefined for a result. */
  readonly account: InputAccount | undefined
  /** Neither may touch the pool before it returns. */
  resolve(blocks: Block[]): void
  reject(error: unknown): void
}

/**
 * Gives arriving messages all of their blocks at once, or none. Results go first and inputs last, after the program's
 * own allocations, because each of the three can be what frees room for the next.
 */
export class PoolIntake {
  waits = 0
  private readonly results = new Set<IntakeRequest>()
  private readonly inputs = new Set<IntakeRequest>()
  /** Those that hold anything. */
  private readonly accounts = new Set<InputAccount>()
  private readonly inputLeases = new WeakMap<Block, Lease>()
  private inputBytes = 0
  private isClosed = false

  constructor(
    private readonly leases: LeaseTable,
    private readonly programIsWaiting: () => boolean,
  ) {}

  /** Throws if it can never be served. */
  add(request: IntakeRequest): void {
    this.checkFit(request.wanted)
    const { account } = request
    const queue = account === undefined ? this.results : this.inputs
    queue.add(request)
    if (account === undefined) this.serveResults()
    else {
      account.waiting = request
      this.serveInputs()
    }
    if (queue.has(request)) this.waits++
  }

  /** Does nothing once it has been served. */
  cancel(request: IntakeRequest, error: unknown): void {
    if (!this.remove(request)) return
    request.reject(error)
    this.serveResults()
    this.serveInputs()
  }

  /** From here on the block counts as the program's own. */
  keep(block: Block): void {
    this.inputLeases.get(block)?.stopCounting?.()
  }

  serveResults(): void {
    if (this.results.size === 0) return
    for (const request of this.results) if (!this.serve(request)) return
  }

  serveInputs(): void {
    if (this.inputs.size === 0 || this.programIsWaiting()) return
    // A stream that holds all there is passes the queue, which may be waiting for its handler to finish.
    const [onlyHolder] = this.accounts
    if (this.accounts.size === 1 && onlyHolder?.waiting !== undefined) this.serve(onlyHolder.waiting)
    for (const request of this.inputs) if (!this.serve(request)) return
  }

  close(): void {
    this.isClosed = true
    for (const request of [...this.results, ...this.inputs]) {
      this.remove(request)
      request.reject(closed())
    }
  }

  private checkFit(wanted: readonly Wanted[]): void {
    if (this.isClosed) throw closed()
    const { byteLength } = this.leases.slab
    let start = 0
    for (const block of wanted) {
      if (start + block.byteLength > byteLength || block.byteLength > constants.MAX_LENGTH) {
        const total = formatBytes(wanted.reduce((sum, next) => sum + alignedSize(next.byteLength), 0))
        const why = `Its spans take ${total}, which never fits the receiver's pool of ${formatBytes(byteLength)}`
        throw new RpcError('RESOURCE_EXHAUSTED', `${why}. Send less at once, or give the receiver a larger pool.`)
      }
      start += alignedSize(block.byteLength)
    }
  }

  /** Returns false if there is no room yet. */
  private serve(request: IntakeRequest): boolean {
    try {
      const taken = this.leases.takeAll(request.wanted, this.spareBytesFor(request))
      if (taken === undefined) return false
      const { account } = request
      const blocks = taken.map((contents) => {
        const block = new PoolBlock(contents)
        if (account !== undefined) {
          this.inputLeases.set(block, contents.lease)
          this.countAsInput(contents.lease, account)
        }
        return block
      })
      request.resolve(blocks)
    } catch (error) {
      request.reject(error)
    }
    return this.remove(request)
  }

  /** The inputs of several calls leave a free range as large as they are together, for what their handlers allocate. */
  private spareBytesFor({ wanted, account }: IntakeRequest): number {
    if (account === undefined || account.bytes === this.inputBytes) return 0
    return wanted.reduce((sum, { byteLength }) => sum + byteLength, this.inputBytes)
  }

  /** The closure must not reach the block, which could then never be collected. */
  private countAsInput(lease: Lease, account: InputAccount): void {
    this.charge(account, lease.byteLength)
    lease.stopCounting = shortLived(() => {
      lease.stopCounting = undefined
      this.charge(account, -lease.byteLength)
      this.serveInputs()
    })
  }

  private charge(account: InputAccount, bytes: number): void {
    this.inputBytes += bytes
    account.bytes += bytes
    if (account.bytes > 0) this.accounts.add(account)
    else this.accounts.delete(account)
  }

  private remove(request: IntakeRequest): boolean {
    if (request.account?.waiting === request) request.account.waiting = undefined
    return this.results.delete(request) || this.inputs.delete(request)
  }
}

function closed(): RpcError {
  return new RpcError('FAILED_PRECONDITION', "The receiver's pool is closed, so it takes no spans.")
}
