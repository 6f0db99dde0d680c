import { clearTimeout, formatBytes, queueMicrotask, RpcError, setTimeout } from '@rdma-rpc/core'
import type { Caller } from '../../calls/caller.js'
import type { WaitingCall } from '../../calls/router.js'
import type { MethodSpec } from '../../contract/method-spec.js'
import type { BackendSet } from '../backend-set.js'

export interface Servers extends BackendSet {
  /** A server that has room for the call. */
  choose(spec: MethodSpec, home?: object): Caller | undefined
  /** Whether any server would take the call, with room or without. */
  hasServer(spec: MethodSpec, home?: object): boolean
}

/** Roughly the heap that a waiting call takes beside its input. */
const callHeapBytes = 4096
/** Puts a call that is tried again ahead of those that have not had their first turn. */
const retryHeadStart = 2 ** 48

interface Entry {
  readonly call: WaitingCall
  readonly lane: Lane
  readonly order: number
}

/** Calls that can go to the same servers, oldest first. So a service without a server holds up no other service. */
class Lane {
  readonly entries = new Set<Entry>()
  /** A new iterator would step over every deleted entry again. */
  private readonly cursor = this.entries.values()
  private oldest: Entry | undefined = undefined

  constructor(readonly key: unknown) {}

  /** The lane must not be empty. */
  get head(): Entry {
    if (this.oldest === undefined || !this.entries.has(this.oldest)) this.oldest = this.cursor.next().value
    return this.oldest as Entry
  }
}

/** The calls that wait in the client because every server has its `maxCallsPerServer`. */
export class WaitingCalls {
  length = 0
  /** True from when room may have come free until the waiting calls have had their chance of it. */
  isAdvancing = false
  private readonly lanes = new Map<unknown, Lane>()
  private bytes = 0
  private arrivals = 0
  private outageTimer: NodeJS.Timeout | undefined = undefined
  private readonly emptyWaiters: (() => void)[] = []

  constructor(private readonly servers: Servers) {}

  /** Returns how to take the call out again. Throws if the queue is full. */
  add(call: WaitingCall): () => void {
    const { maxQueuedBytes } = this.servers.endpoint.settings
    if (this.bytes >= maxQueuedBytes) throw this.overLimit(call.spec, maxQueuedBytes)
    const key = call.home ?? `${call.isRetry} ${call.spec.service}`
    const lane = this.lanes.get(key) ?? new Lane(key)
    const entry = { call, lane, order: this.arrivals++ - (call.isRetry ? retryHeadStart : 0) }
    this.lanes.set(key, lane)
    lane.entries.add(entry)
    this.length++
    this.bytes += call.byteLength + callHeapBytes
    return () => this.remove(entry)
  }

  /** In a microtask, because a call ends in the middle of its connection's own work. */
  advanceSoon(): void {
    if (this.length === 0 || this.isAdvancing) return
    this.isAdvancing = true
    queueMicrotask(() => {
      while (this.sendOldest());
      this.isAdvancing = false
      this.watchOutage()
    })
  }

  /** Undefined if no call waits. */
  whenEmpty(): Promise<void> | undefined {
    return this.length === 0 ? undefined : new Promise((resolve) => this.emptyWaiters.push(resolve))
  }

  private sendOldest(): boolean {
    const heads = [...this.lanes.values()].map((lane) => lane.head).sort((one, other) => one.order - other.order)
    for (const entry of heads) {
      const caller = this.servers.choose(entry.call.spec, entry.call.home)
      if (caller === undefined) continue
      this.remove(entry)
      entry.call.resume(caller)
      return true
    }
    return false
  }

  /** A crash fails only the calls that were running, so the others wait for a reconnect as long as `connect` would. */
  private watchOutage(): void {
    const { mayReconnect } = this.servers
    const { timeoutMs } = this.servers.settings
    if (this.strandedLanes().length === 0) this.stopOutageTimer()
    else if (!mayReconnect) this.releaseStranded()
    else if (timeoutMs !== Infinity) this.outageTimer ??= setTimeout(() => this.releaseStranded(), timeoutMs)
  }

  private strandedLanes(): Lane[] {
    return [...this.lanes.values()].filter(({ head: { call } }) => !this.servers.hasServer(call.spec, call.home))
  }

  private releaseStranded(): void {
    this.stopOutageTimer()
    for (const entry of this.strandedLanes().flatMap(({ entries }) => [...entries])) {
      if (this.remove(entry)) entry.call.resume(undefined)
    }
  }

  private stopOutageTimer(): void {
    clearTimeout(this.outageTimer)
    this.outageTimer = undefined
  }

  private remove(entry: Entry): boolean {
    const { lane, call } = entry
    if (!lane.entries.delete(entry)) return false
    if (lane.entries.size === 0) this.lanes.delete(lane.key)
    this.bytes -= call.byteLength + callHeapBytes
    if (--this.length === 0) {
      this.stopOutageTimer()
      for (const waiter of this.emptyWaiters.splice(0)) waiter()
    }
    return true
  }

  private overLimit({ name }: MethodSpec, maxBytes: number): RpcError {
    return new RpcError(
      'RESOURCE_EXHAUSTED',
      `Cannot call ${name}: every server has its maxCallsPerServer, and the ${this.length} calls that wait take ` +
        `${formatBytes(maxBytes)} (maxQueuedBytes). Make fewer at once, or add servers.`,
    )
  }
}
