import type { Histogram, Meter } from '@opentelemetry/api'
import type { ServerStats } from './api/endpoints.js'
import type { BatchObserver } from './support/server-watcher.js'

const bucketSizes = [1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1024]

/** The load of the servers that use one `telemetry()`, read when the metrics are collected. */
export class LoadMetrics {
  private readonly servers = new Set<() => ServerStats>()
  /** So that the counter does not fall when a server closes. */
  private shedByClosed = 0
  private batches: { readonly size: Histogram; readonly wait: Histogram } | undefined = undefined

  constructor(private readonly bucketSeconds: number[]) {}

  readonly onBatch: BatchObserver = (method, waitsMs) => {
    const attributes = { 'rpc.method': method }
    this.batches?.size.record(waitsMs.length, attributes)
    for (const waitMs of waitsMs) this.batches?.wait.record(waitMs / 1000, attributes)
  }

  watch(stats: () => ServerStats): () => void {
    this.servers.add(stats)
    return () => {
      if (this.servers.delete(stats)) this.shedByClosed += stats().shedCalls
    }
  }

  register(meter: Meter): void {
    const about = (unit: string, description: string): object => ({ unit, description })
    const histogram = (name: string, options: object, explicitBucketBoundaries: number[]): Histogram =>
      meter.createHistogram(`rdma_rpc.server.batch.${name}`, { ...options, advice: { explicitBucketBoundaries } })
    this.batches = {
      size: histogram('size', about('{call}', 'The calls in each batch.'), bucketSizes),
      wait: histogram('wait', about('s', 'How long each call waited for its batch.'), this.bucketSeconds),
    }
    const shed = meter.createObservableCounter('rdma_rpc.server.calls.shed', about('{call}', 'Calls that were shed.'))
    const delay = meter.createObservableGauge(
      'rdma_rpc.server.queue.delay',
      about('s', 'The age of the oldest call that waits to start.'),
    )
    const usage = meter.createObservableUpDownCounter(
      'rdma_rpc.server.memory.usage',
      about('By', 'The memory budget in use.'),
    )
    const limit = meter.createObservableUpDownCounter('rdma_rpc.server.memory.limit', about('By', 'The memory budget.'))
    meter.addBatchObservableCallback(
      (result) => {
        const all = [...this.servers].map((stats) => stats())
        const sum = (key: Exclude<keyof ServerStats, 'paths'>): number =>
          all.reduce((total, stats) => total + stats[key], 0)
        if (all.length === 0 && this.shedByClosed === 0) return
        result.observe(shed, this.shedByClosed + sum('shedCalls'))
        result.observe(delay, Math.max(0, ...all.map(({ queueDelayMs }) => queueDelayMs)) / 1000)
        result.observe(usage, sum('memoryBytes'))
        if (sum('maxMemoryBytes') !== Infinity) result.observe(limit, sum('maxMemoryBytes'))
      },
      [shed, delay, usage, limit],
    )
  }
}
