// The fields of `stats()` as metrics, which are read when they are collected.
import type { Attributes, Meter } from '@opentelemetry/api'
import type { ConnectionStats, ServerStats, Stats } from './api/endpoints.js'

type Field = Exclude<keyof ServerStats | keyof ConnectionStats, 'paths'>
type Values = Partial<Record<Field, number>>
type Metric = readonly [
  kind: 'Counter' | 'UpDownCounter' | 'Gauge',
  name: string,
  field: Field,
  unit: string,
  description: string,
]

export const serverMetrics: readonly Metric[] = [
  ['Counter', 'server.calls.shed', 'shedCalls', '{call}', 'Calls that were shed.'],
  ['Gauge', 'server.queue.delay', 'queueDelayMs', 's', 'The age of the oldest call that waits to start.'],
  ['UpDownCounter', 'server.memory.usage', 'memoryBytes', 'By', 'The memory budget in use.'],
  ['UpDownCounter', 'server.memory.limit', 'maxMemoryBytes', 'By', 'The memory budget.'],
]

export const clientMetrics: readonly Metric[] = [
  ['UpDownCounter', 'client.calls.queued', 'queuedCalls', '{call}', 'Calls that wait for a server with room.'],
  [
    'UpDownCounter',
    'client.servers.ejected',
    'ejectedServers',
    '{server}',
    'Servers that outlier detection has taken out.',
  ],
  ['Counter', 'client.ejections', 'ejections', '{ejection}', 'How often outlier detection has taken a server out.'],
]

/** The endpoints that have the same attributes. */
interface Series {
  readonly attributes: Attributes
  readonly open: Set<() => Values>
  /** Keeps the counters from falling when an endpoint closes. */
  readonly ofClosed: Values
}

/** Reports the servers, or the connections, that use one `telemetry()`. A gauge is their highest value, any other their sum. */
export class StatsMetrics {
  private readonly series = new Map<string, Series>()

  constructor(private readonly metrics: readonly Metric[]) {}

  /** Returns what to call once the endpoint has closed. */
  watch(attributes: Attributes, stats: () => Stats & Values): () => void {
    const key = JSON.stringify(attributes)
    const series: Series = this.series.get(key) ?? { attributes, open: new Set(), ofClosed: {} }
    const { open, ofClosed } = series
    this.series.set(key, series)
    open.add(stats)
    return () => {
      if (!open.delete(stats)) return
      const last = stats()
      for (const [kind, , field] of this.metrics) {
        if (kind === 'Counter') ofClosed[field] = (ofClosed[field] ?? 0) + (last[field] ?? 0)
      }
      if (open.size === 0 && !Object.values(ofClosed).some(Boolean)) this.series.delete(key)
    }
  }

  register(meter: Meter): void {
    for (const [kind, name, field, unit, description] of this.metrics) {
      meter[`createObservable${kind}`](`rdma_rpc.${name}`, { unit, description }).addCallback((result) => {
        for (const { attributes, open, ofClosed } of this.series.values()) {
          const values = [ofClosed, ...[...open].map((stats) => stats())].map((each) => each[field] ?? 0)
          const total = kind === 'Gauge' ? Math.max(...values) : values.reduce((sum, value) => sum + value)
          if (total !== Infinity) result.observe(unit === 's' ? total / 1000 : total, attributes)
        }
      })
    }
  }
}
