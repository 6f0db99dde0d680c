import { constants } from 'node:buffer'
import { Cancellation, type CancelOptions, cancelOptionNames, checkCancellable } from '../cancellation.js'
import { checkInteger, formatBytes, RpcError } from '../errors.js'
import type { Logger } from '../logger.js'
import { checkFlag, checkOptionNames } from '../options.js'
import { nextTurn } from '../timers.js'
import { holdSpan, PoolBlock } from './block.js'
import { type Allocation, LeaseTable } from './lease-table.js'
import { PoolIntake } from './pool-intake.js'
import type { PoolMemory } from './pool-memory.js'
import type { Block } from './types.js'

/** Zeroed in one turn of the event loop: well under a millisecond, page faults included. */
const zeroStepBytes = 512 * 1024

const allocNames = { ...cancelOptionNames, zero: true }

interface Request {
  readonly bytes: number
  readonly zero: boolean
  resolve(block: Block): void
  reject(error: unknown): void
  /** Set once the request has failed. */
  failed: boolean
}

const intakes = new WeakMap<object, PoolIntake>()

/** Undefined for anything but a pool. */
export function intakeOf(pool: unknown): PoolIntake | undefined {
  return intakes.get(pool as object)
}

/** The public `Pool`. It serves allocations in order, so that small ones cannot starve a large one. */
export class BlockPool {
  readonly #memory: PoolMemory
  readonly #leases: LeaseTable
  readonly #intake: PoolIntake
  readonly #waiting = new Set<Request>()
  #waits = 0
  #closing: Promise<void> | undefined
  #closed = false

  /** `logger` is called from a finalizer, so it must not throw or reject. */
  constructor(memory: PoolMemory, logger: Pick<Logger, 'warn'>) {
    this.#memory = memory
    this.#leases = new LeaseTable(memory, logger, () => this.#serveWaiting())
    this.#intake = new PoolIntake(this.#leases, () => this.#waiting.size > 0)
    intakes.set(this, this.#intake)
  }

  alloc(bytes: number, options?: CancelOptions & { zero?: boolean }): Promise<Block> {
    return new Promise((resolve, reject) => {
      this.#checkRequest(bytes)
      if (options !== undefined) checkCancellable('alloc()', options, allocNames)
      let cancellation: Cancellation | undefined
      const request: Request = {
        bytes,
        zero: wantsZeros(options),
        failed: false,
        resolve: (block) => {
          cancellation?.stop()
          resolve(block)
        },
        reject: (error) => {
          cancellation?.stop()
          request.failed = true
          reject(error)
        },
      }
      if (options) {
        const onCancelled = (error: RpcError): void => {
          request.reject(error)
          if (this.#waiting.delete(request)) this.#serveWaiting()
        }
        cancellation = new Cancellation(`The allocation of ${formatBytes(bytes)}`, { onCancelled }).watch(options)
      }
      if (this.#mayPass && this.#serve(request)) return
      this.#waits++
      this.#waiting.add(request)
    })
  }

  tryAlloc(bytes: number, options?: { zero?: boolean }): Block | undefined {
    this.#checkRequest(bytes)
    if (options !== undefined) checkOptionNames('tryAlloc()', options, { zero: true })
    const zero = wantsZeros(options)
    const allocation = this.#mayPass ? this.#leases.take(bytes) : undefined
    return allocation && toBlock(allocation, zero)
  }

  async register(): Promise<void> {
    if (this.#closed) throw poolClosed('register')
    this.#leases.countHolds(1)
    try {
      await this.#memory.register()
    } finally {
      this.#leases.countHolds(-1)
    }
  }

  stats(): { bytes: number; usedBytes: number; peakBytes: number; waits: number } {
    const { usedBytes, peakBytes } = this.#leases
    return { bytes: this.#memory.byteLength, usedBytes, peakBytes, waits: this.#waits + this.#intake.waits }
  }

  close(): Promise<void> {
    this.#closing ??= this.#close()
    return this.#closing
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close()
  }

  /** In an overcommitted pool the first waiter may need the room that later ones free by finishing. */
  get #mayPass(): boolean {
    return this.#waiting.size === 0 || this.#intake.isOvercommitted
  }

  async #close(): Promise<void> {
    this.#closed = true
    for (const request of this.#waiting) request.reject(poolClosed('allocate from'))
    this.#waiting.clear()
    this.#intake.close()
    await this.#leases.releaseAll()
    await this.#memory.close()
  }

  #checkRequest(bytes: number): void {
    checkInteger('The size of a block', bytes, 1)
    if (this.#closed) throw poolClosed('allocate from')
    const { byteLength } = this.#memory
    if (bytes <= Math.min(byteLength, constants.MAX_LENGTH)) return
    const why =
      bytes > byteLength
        ? `the whole pool has ${formatBytes(byteLength)}. Create a larger pool`
        : `an ArrayBuffer of this Node.js holds at most ${formatBytes(constants.MAX_LENGTH)}. Use several blocks`
    throw new RpcError('RESOURCE_EXHAUSTED', `Cannot allocate ${formatBytes(bytes)}: ${why}.`)
  }

  #serveWaiting(): void {
    this.#intake.serveResults()
    if (this.#waiting.size > 0) {
      for (const request of this.#waiting) {
        if (this.#serve(request)) this.#waiting.delete(request)
        else if (!this.#mayPass) return
      }
    }
    this.#intake.serveInputs()
  }

  /** Returns false if there is no room yet. */
  #serve(request: Request): boolean {
    try {
      const allocation = this.#leases.take(request.bytes)
      if (allocation === undefined) return false
      if (request.zero && allocation.staleBytes > zeroStepBytes)
        this.#zeroInSteps(allocation, request).catch(request.reject)
      else request.resolve(toBlock(allocation, request.zero))
    } catch (error) {
      request.reject(error)
    }
    return true
  }

  async #zeroInSteps({ contents, staleBytes }: Allocation, request: Request): Promise<void> {
    const block = new PoolBlock(contents)
    const hold = holdSpan(block, 'The new block', () => request.reject(poolClosed('allocate from')))
    try {
      for (let start = 0; start < staleBytes && !request.failed; start += zeroStepBytes) {
        contents.memory.bytes(start, Math.min(zeroStepBytes, staleBytes - start)).fill(0)
        await nextTurn()
      }
    } finally {
      hold.end()
    }
    if (request.failed) block.release()
    else request.resolve(block)
  }
}

function wantsZeros(options: { zero?: boolean } | undefined): boolean {
  return checkFlag('zero', options?.zero ?? true)
}

function toBlock({ contents, staleBytes }: Allocation, zero: boolean): Block {
  if (zero && staleBytes > 0) contents.memory.bytes(0, staleBytes).fill(0)
  return new PoolBlock(contents)
}

function poolClosed(doing: string): RpcError {
  return new RpcError('FAILED_PRECONDITION', `Cannot ${doing} the pool: it is closed. Create a new pool.`)
}
