import { constants } from 'node:buffer'
import { formatBytes, RpcError } from '../errors.js'
import { shortLived } from '../garbage.js'
import { performance, setTimeout } from '../timers.js'
import { type BlockContents, PoolBlock } from './block.js'
import { type InputAccount, InputReserve } from './input-reserve.js'
import { IntakeQueue, type Passers, patienceMs, type QueuedMessage } from './intake-queue.js'
import type { Lease } from './lease.js'
import type { LeaseTable, Wanted } from './lease-table.js'
import { alignedSize } from './range-allocator.js'
import type { Block } from './types.js'

/** The blocks of one arriving message. */
export class IntakeRequest implements QueuedMessage {
  readonly bytes: number

  constructor(
    readonly wanted: readonly Wanted[],
    readonly sender: object,
    /** Undefined for a result. */
    readonly account: InputAccount | undefined,
    /** Neither callback may touch the pool before it returns. */
    readonly resolve: (blocks: Block[]) => void,
    readonly reject: (error: unknown) => void,
  ) {
    this.bytes = wanted.reduce((sum, { byteLength }) => sum + byteLength, 0)
  }

  /** A stream's own earlier items do not count against its next, which its handler may need in order to finish. */
  get isPrivileged(): boolean {
    return this.account !== undefined && this.account.bytes > 0
  }
}

/**
 * Gives arriving messages all of their blocks at once, or none. Results go first and inputs last, after the program's
 * own allocations, because each of the three can be what frees room for the next.
 */
export class PoolIntake {
  waits = 0
  private readonly results: IntakeQueue<IntakeRequest>
  private readonly inputs: IntakeQueue<IntakeRequest>
  private readonly reserve: InputReserve
  private readonly inputLeases = new WeakMap<Block, Lease>()
  /** Inputs' blocks that got in with the reduced reserve. */
  private squeezedBlocks = 0
  private timer: NodeJS.Timeout | undefined = undefined
  private isClosed = false

  constructor(
    private readonly leases: LeaseTable,
    private readonly programIsWaiting: () => boolean,
  ) {
    const serve = this.serve.bind(this)
    // A program may hold the results of one connection until it has all earlier ones, so those keep their order.
    this.results = new IntakeQueue(leases, false, serve)
    this.inputs = new IntakeQueue(leases, true, serve)
    this.reserve = new InputReserve(leases.slab.byteLength)
  }

  /** Whether one handler's allocation may have to wait until other handlers have allocated and finished. */
  get isOvercommitted(): boolean {
    return this.squeezedBlocks > 0
  }

  /** Throws if it can never be served. */
  add(request: IntakeRequest): void {
    this.checkFit(request.wanted)
    const { account } = request
    const queue = account === undefined ? this.results : this.inputs
    queue.add(request, performance.now())
    if (account === undefined) this.serveResults()
    else {
      account.isWaiting = true
      this.serveInputs()
    }
    if (!queue.waiters.has(request)) return
    this.waits++
    this.serveAgainLater()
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
    if (this.results.waiters.size > 0) this.results.serve(performance.now())
  }

  serveInputs(): void {
    if (this.inputs.waiters.size > 0 && !this.programIsWaiting()) this.inputs.serve(performance.now())
  }

  /** Whether the `heldBytes` of one sender are why another sender's message has waited for long. */
  keepsOthersOut(sender: object, heldBytes: number): boolean {
    const { slab, usedBytes } = this.leases
    const freeBytes = slab.byteLength - usedBytes
    const isMuch = heldBytes >= slab.byteLength / 8
    const longAgo = performance.now() - 2 * patienceMs
    return [...this.results.waiters, ...this.inputs.waiters].some(([request, { since }]) => {
      const wouldHelp = request.bytes <= freeBytes + heldBytes && (isMuch || request.bytes > freeBytes)
      return wouldHelp && request.sender !== sender && since <= longAgo
    })
  }

  close(): void {
    this.isClosed = true
    for (const request of [...this.results.waiters.keys(), ...this.inputs.waiters.keys()]) {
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

  /** Time alone can let a waiter in, or let others pass it. */
  private serveAgainLater(): void {
    this.timer ??= setTimeout(() => {
      this.timer = undefined
      this.serveResults()
      this.serveInputs()
      if (this.results.waiters.size + this.inputs.waiters.size > 0) this.serveAgainLater()
    }, patienceMs / 4).unref()
  }

  /** Returns false if there is no room yet. */
  private serve(request: IntakeRequest, passed: readonly Passers[], now: number): boolean {
    const { wanted, account, bytes } = request
    try {
      const fullBytes = account === undefined ? 0 : this.reserve.fullBytes(account, bytes)
      const roomy = this.leases.takeAll(wanted, fullBytes, false)
      const taken = roomy ?? this.squeezeIn(request, fullBytes, now)
      if (taken === undefined) return false
      const passers = [...passed]
      const toBlock = (contents: BlockContents): Block => {
        const block = new PoolBlock(contents)
        if (account !== undefined) this.inputLeases.set(block, contents.lease)
        this.countUntilReleased(contents.lease, account, passers, roomy === undefined, now)
        return block
      }
      request.resolve(taken.map(toBlock))
    } catch (error) {
      request.reject(error)
    }
    return this.remove(request)
  }

  /** At an edge of the pool, so that the rest is one range for its handler once the other inputs have gone. */
  private squeezeIn({ wanted, account, bytes }: IntakeRequest, fullBytes: number, now: number) {
    if (account === undefined) return undefined
    const reducedBytes = this.reserve.reducedBytes(account, bytes, now)
    return reducedBytes < fullBytes ? this.leases.takeAll(wanted, reducedBytes, true) : undefined
  }

  /** The closure must not reach the block, which could then never be collected. */
  private countUntilReleased(
    lease: Lease,
    account: InputAccount | undefined,
    passed: readonly Passers[],
    isSqueezed: boolean,
    now: number,
  ): void {
    if (account !== undefined) this.reserve.add(account, lease.byteLength, now)
    else if (passed.length === 0) return
    const change = (sign: number): void => {
      for (const passers of passed) passers.bytes += sign * lease.range.size
      if (isSqueezed) this.squeezedBlocks += sign
    }
    change(1)
    lease.stopCounting = shortLived(() => {
      lease.stopCounting = undefined
      change(-1)
      if (account !== undefined) this.reserve.remove(account, lease.byteLength)
      this.serveResults()
      this.serveInputs()
    })
  }

  private remove(request: IntakeRequest): boolean {
    const wasWaiting = this.results.waiters.delete(request) || this.inputs.waiters.delete(request)
    if (wasWaiting && request.account !== undefined) request.account.isWaiting = false
    return wasWaiting
  }
}

function closed(): RpcError {
  return new RpcError('FAILED_PRECONDITION', "The receiver's pool is closed, so it takes no spans.")
}
