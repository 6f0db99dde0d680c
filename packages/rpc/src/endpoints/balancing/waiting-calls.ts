import { clearTimeout, formatBytes, performance, queueMicrotask, RpcError, setTimeout } from '@rdma-rpc/core'
import type { Caller } from '../../calls/caller.js'
import type { WaitingCall } from '../../calls/router.js'
import type { MethodSpec } from '../../contract/method-spec.js'
import { CallQueue, type QueuePlace } from '../../load/call-queue.js'
import type { BackendSet } from '../backend-set.js'

export interface Servers extends BackendSet {
  /** A server that has room for the call. */
  choose(spec: MethodSpec, home?: object): Caller | undefined
  /** Whether any server would take the call, with room or without. */
  hasServer(spec: MethodSpec, home?: object): boolean
}

/** Roughly the heap that a waiting call takes beside its input. */
const callHeapBytes = 4096

interface Entry {
  readonly waiter: WaitingCall
  readonly laneKey: unknown
  readonly heldBytes: number
}

/** The calls that wait in the client because every server has its `maxCallsPerServer`. */
export class WaitingCalls {
  queuedCalls = 0
  /** True from when room may have come free until the waiting calls have had their chance of it. */
  isAdvancing = false
  /** A lane has the calls that can go to the same servers. So a service without a server holds up no other service. */
  private readonly lanes = new Map<unknown, CallQueue<Entry>>()
  private outageTimer: NodeJS.Timeout | undefined = undefined
  private readonly emptyWaiters: (() => void)[] = []

  constructor(private readonly servers: Servers) {}

  /** Returns how to take the call out again. Throws if the queue is full. */
  add(call: WaitingCall): () => void {
    const { maxQueuedBytes } = this.servers.endpoint.settings
    const heldBytes = [...this.lanes.values()].reduce((sum, lane) => sum + lane.heldBytes, 0)
    if (heldBytes >= maxQueuedBytes) throw this.overLimit(call.spec, maxQueuedBytes)
    const laneKey = call.home ?? `${call.isRetry} ${call.spec.service}`
    const lane = this.lanes.get(laneKey) ?? new CallQueue<Entry>(this)
    this.lanes.set(laneKey, lane)
    const place = lane.add({ waiter: call, laneKey, heldBytes: call.byteLength + callHeapBytes }, performance.now())
    return () => this.remove(place)
  }

  /** In a microtask, because a call ends in the middle of its connection's own work. */
  advanceSoon(): void {
    if (this.queuedCalls === 0 || this.isAdvancing) return
    this.isAdvancing = true
    queueMicrotask(() => {
      while (this.sendOldest());
      this.isAdvancing = false
      this.watchOutage()
    })
  }

  /** Undefined if no call waits. */
  whenEmpty(): Promise<void> | undefined {
    return this.queuedCalls === 0 ? undefined : new Promise((resolve) => this.emptyWaiters.push(resolve))
  }

  /** The first call of each lane. One that is tried again goes ahead of those that have not had their first turn. */
  private heads(): QueuePlace<Entry>[] {
    const heads = [...this.lanes.values()].map((lane) => lane.first as QueuePlace<Entry>)
    const rankOf = ({ call }: QueuePlace<Entry>): number => (call.waiter.isRetry ? 0 : 1)
    return heads.sort((one, other) => rankOf(one) - rankOf(other) || one.since - other.since)
  }

  private sendOldest(): boolean {
    for (const place of this.heads()) {
      const { waiter } = place.call
      const caller = this.servers.choose(waiter.spec, waiter.home)
      if (caller === undefined) continue
      this.remove(place)
      waiter.resume(caller)
      return true
    }
    return false
  }

  /** A crash fails only the calls that were running, so the others wait for a reconnect as long as `connect` would. */
  private watchOutage(): void {
    const { mayReconnect } = this.servers
    const { timeoutMs } = this.servers.settings
    if (this.findStranded() === undefined) this.stopOutageTimer()
    else if (!mayReconnect) this.releaseStranded()
    else if (timeoutMs !== Infinity) this.outageTimer ??= setTimeout(() => this.releaseStranded(), timeoutMs)
  }

  private findStranded(): QueuePlace<Entry> | undefined {
    return this.heads().find(({ call: { waiter } }) => !this.servers.hasServer(waiter.spec, waiter.home))
  }

  private releaseStranded(): void {
    this.stopOutageTimer()
    for (let place = this.findStranded(); place !== undefined; place = this.findStranded()) {
      this.remove(place)
      place.call.waiter.resume(undefined)
    }
  }

  private stopOutageTimer(): void {
    clearTimeout(this.outageTimer)
    this.outageTimer = undefined
  }

  /** Safe to repeat. */
  private remove(place: QueuePlace<Entry>): void {
    const { laneKey } = place.call
    place.leave()
    if (this.lanes.get(laneKey)?.length === 0) this.lanes.delete(laneKey)
    if (this.queuedCalls > 0) return
    this.stopOutageTimer()
    for (const waiter of this.emptyWaiters.splice(0)) waiter()
  }

  private overLimit({ name }: MethodSpec, maxBytes: number): RpcError {
    return new RpcError(
      'RESOURCE_EXHAUSTED',
      `Cannot call ${name}: every server has its maxCallsPerServer, and the ${this.queuedCalls} calls that wait take ` +
        `${formatBytes(maxBytes)} (maxQueuedBytes). Make fewer at once, or add servers.`,
    )
  }
}
