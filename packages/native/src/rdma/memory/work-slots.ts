import { Queue, RpcError } from '@rdma-rpc/core'
import { statusName } from '../../verbs/base/bindings.js'
import { describeCompletion } from '../completion-errors.js'

interface Waiter<T> {
  resolve(value: T): void
  reject(error: RpcError): void
}

/** The part of a send queue that is not for batches, so that transfers and batches never wait for each other's slots. */
export class WorkSlots {
  /** Called when `hasFreeSlot` may have turned true. */
  onFreeSlot: (() => void) | undefined = undefined
  /** Counts the requests that have succeeded. */
  completions = 0
  private readonly free: number[]
  private readonly waiting = new Queue<Waiter<number>>()
  private readonly posted: (Waiter<void> | undefined)[]
  private readonly refusals = new Map<number, RpcError>()
  private ending: RpcError | undefined = undefined

  constructor(count: number) {
    this.free = Array.from({ length: count }, (_, slot) => slot)
    this.posted = this.free.map(() => undefined)
  }

  /** Whether `withSlot` would run its function at once. */
  get hasFreeSlot(): boolean {
    return this.free.length > 0 && this.ending === undefined
  }

  get hasPosted(): boolean {
    return this.posted.some((request) => request !== undefined)
  }

  /** Runs `use` once a slot is free, in the order of the calls. The slot's number is the id of its request. */
  async withSlot<T>(use: (slot: number) => Promise<T>): Promise<T> {
    this.checkOpen()
    const slot =
      this.free.pop() ?? (await new Promise<number>((resolve, reject) => this.waiting.push({ resolve, reject })))
    try {
      this.checkOpen()
      return await use(slot)
    } finally {
      const next = this.waiting.shift()
      if (next !== undefined) next.resolve(slot)
      else if (this.free.push(slot) === 1) this.onFreeSlot?.()
    }
  }

  checkOpen(): void {
    if (this.ending !== undefined) throw this.ending
  }

  /** Of the request just posted in `slot`. `result` runs at the completion itself, before the link can free anything. */
  completion<T = void>(slot: number, result?: () => T): Promise<T> {
    return new Promise((resolve, reject) => {
      this.posted[slot] = {
        resolve: () => {
          try {
            resolve(result?.() as T)
          } catch (thrown) {
            reject(thrown)
          }
        },
        reject,
      }
    })
  }

  onCompleted(slot: number): void {
    this.completions++
    this.posted[slot]?.resolve()
    this.posted[slot] = undefined
  }

  /** A failure ends the queue pair, so `end` follows and reports it. */
  onFailed(slot: number, status: number, vendorError: number): void {
    if (statusName(status) !== 'REM_ACCESS_ERR') return
    const message = `A transfer failed and ended its connection: ${describeCompletion(status, vendorError)}.`
    this.refusals.set(slot, new RpcError('PERMISSION_DENIED', message))
  }

  /** Call it once the queue pair is destroyed. A card discards the completions that were still to come. */
  end(error: RpcError): void {
    this.ending = error
    for (const [slot, request] of this.posted.entries()) request?.reject(this.refusals.get(slot) ?? error)
    this.posted.fill(undefined)
    for (const waiter of this.waiting.takeAll()) waiter.reject(error)
  }
}
