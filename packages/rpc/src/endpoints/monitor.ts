import { createHistogram } from 'node:perf_hooks'
import {
  type Code,
  checkInteger,
  clearTimeout,
  type PathStats,
  performance,
  RpcError,
  setTimeout,
} from '@rdma-rpc/core'
import type { Call } from '../api/calls.js'
import type { Stats } from '../api/endpoints.js'
import type { CallObserver } from '../calls/host.js'
import { method, service, stream } from '../contract/contract.js'
import { value } from '../encoding/index.js'
import type { Endpoint } from './endpoint.js'

export interface MethodSample {
  name: string
  /** Those that ended in the interval. */
  calls: number
  errors: Partial<Record<Code, number>>
  /** From a call's arrival to its end. Missing if none of them both arrived and ran while somebody watched. */
  latencyUs?: { median: number; p99: number; max: number }
}

/** The paths of one of the server's cards. */
export interface CardSample extends Record<PathStats['state'], number> {
  device: string
  bytesReceived: number
  bytesSent: number
}

/** One interval of one server. The counts are of that interval, and the rest is as at its end. */
export interface Sample {
  pid: number
  intervalMs: number
  connections: number
  activeCalls: number
  bytesReceived: number
  bytesSent: number
  memory: { rssBytes: number; heapUsedBytes: number; externalBytes: number; pinnedBytes: number }
  methods: MethodSample[]
  /** Only while a connection has several cards. */
  cards?: CardSample[]
}

export const minIntervalMs = 100
export const maxIntervalMs = 3_600_000
/** Each watcher adds to the cost of every call. */
const maxWatchers = 16

/** An ordinary service, so authentication, middleware and limits apply to it as to any other. */
export const monitor = service('rdma-rpc.monitor', {
  watch: method(value<{ intervalMs: number }>(), stream(value<Sample>())),
})

/** Serves `rdma-rpc top`. It observes calls only while somebody watches. */
export class Monitor implements CallObserver {
  private readonly watchers = new Set<Watcher>()
  private isClosed = false

  constructor(private readonly endpoint: Endpoint) {
    endpoint.registry.add(monitor, {
      watch: (input: { intervalMs?: unknown } | undefined, call: Call) =>
        this.watch(checkInteger('intervalMs', input?.intervalMs, minIntervalMs, maxIntervalMs), call),
    })
  }

  onServed(name: string, code: Code | undefined, elapsedMs: number | undefined): void {
    if (name.startsWith(`${monitor.name}/`)) return
    for (const watcher of this.watchers) watcher.count(name, code, elapsedMs)
  }

  /** A watcher must not hold up a graceful close. */
  close(): void {
    this.isClosed = true
    for (const watcher of this.watchers) watcher.wake?.()
  }

  private async *watch(intervalMs: number, { signal }: Call): AsyncIterable<Sample> {
    const { watchers, endpoint } = this
    if (watchers.size >= maxWatchers) {
      throw new RpcError('RESOURCE_EXHAUSTED', `The server has its limit of ${maxWatchers} watchers. End one.`)
    }
    const watcher = new Watcher(endpoint)
    signal.addEventListener('abort', () => watcher.wake?.())
    watchers.add(watcher)
    endpoint.counts.observer = this
    try {
      while (!this.isClosed && !signal.aborted) {
        await watcher.wait(intervalMs)
        if (!this.isClosed) yield watcher.sample()
      }
    } finally {
      watchers.delete(watcher)
      if (watchers.size === 0) endpoint.counts.observer = undefined
    }
    throw new RpcError('UNAVAILABLE', 'The server is closing.')
  }
}

class Watcher {
  wake: (() => void) | undefined = undefined
  private readonly tallies = new Map<string, Tally>()
  private startedAt = performance.now()
  private before: Stats

  constructor(private readonly endpoint: Endpoint) {
    this.before = endpoint.stats()
  }

  count(name: string, code: Code | undefined, elapsedMs: number | undefined): void {
    let tally = this.tallies.get(name)
    if (tally === undefined) {
      tally = new Tally()
      this.tallies.set(name, tally)
    }
    tally.add(code, elapsedMs)
  }

  async wait(ms: number): Promise<void> {
    let timer: NodeJS.Timeout | undefined
    await new Promise<void>((resolve) => {
      this.wake = resolve
      timer = setTimeout(resolve, ms)
    })
    clearTimeout(timer)
  }

  /** Begins the next interval. A method that it has seen once keeps its row. */
  sample(): Sample {
    const { before, startedAt } = this
    const now = this.endpoint.stats()
    const { rss, heapUsed, external } = process.memoryUsage()
    this.before = now
    this.startedAt = performance.now()
    return {
      pid: process.pid,
      intervalMs: this.startedAt - startedAt,
      connections: now.connections,
      activeCalls: now.activeCalls,
      bytesReceived: now.bytesReceived - before.bytesReceived,
      bytesSent: now.bytesSent - before.bytesSent,
      memory: { rssBytes: rss, heapUsedBytes: heapUsed, externalBytes: external, pinnedBytes: now.pinnedBytes },
      methods: [...this.tallies].map(([name, tally]) => ({ name, ...tally.take() })),
      ...(now.paths && { cards: sampleCards(now.paths, before.paths ?? []) }),
    }
  }
}

function sampleCards(now: PathStats[], before: PathStats[]): CardSample[] {
  const cards = new Map<string, CardSample>()
  for (const { device, state, bytesReceived, bytesSent } of now) {
    const card = cards.get(device) ?? { device, up: 0, idle: 0, down: 0, bytesReceived: 0, bytesSent: 0 }
    cards.set(device, card)
    card[state]++
    card.bytesReceived += bytesReceived
    card.bytesSent += bytesSent
  }
  for (const { device, bytesReceived, bytesSent } of before) {
    const card = cards.get(device)
    if (card === undefined) continue
    // A connection that has ended takes its bytes with it.
    card.bytesReceived = Math.max(0, card.bytesReceived - bytesReceived)
    card.bytesSent = Math.max(0, card.bytesSent - bytesSent)
  }
  return [...cards.values()]
}

class Tally {
  private calls = 0
  private errors: MethodSample['errors'] = {}
  private readonly nanoseconds = createHistogram({ figures: 2 })

  add(code: Code | undefined, elapsedMs: number | undefined): void {
    this.calls++
    if (code !== undefined) this.errors[code] = (this.errors[code] ?? 0) + 1
    if (elapsedMs !== undefined) this.nanoseconds.record(Math.max(1, Math.round(elapsedMs * 1e6)))
  }

  take(): Omit<MethodSample, 'name'> {
    const { calls, errors, nanoseconds } = this
    const at = (percentile: number): number => nanoseconds.percentile(percentile) / 1000
    const latency = nanoseconds.count > 0 && { latencyUs: { median: at(50), p99: at(99), max: at(100) } }
    this.calls = 0
    this.errors = {}
    nanoseconds.reset()
    return { calls, errors, ...latency }
  }
}
