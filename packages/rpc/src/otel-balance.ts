import type { Attributes, Meter } from '@opentelemetry/api'
import type { ConnectionStats } from './api/endpoints.js'

interface Target {
  readonly attributes: Attributes
  readonly connections: Set<() => ConnectionStats>
  /** Keeps the counter from falling when a connection closes. */
  ejectionsOfClosed: number
}

/** The queues and ejections of the connections that use one `telemetry()`, summed for each target of `connect`. */
export class BalanceMetrics {
  private readonly targets = new Map<string, Target>()

  watch(attributes: Attributes, stats: () => ConnectionStats): () => void {
    const key = JSON.stringify(attributes)
    const target = this.targets.get(key) ?? { attributes, connections: new Set(), ejectionsOfClosed: 0 }
    this.targets.set(key, target)
    target.connections.add(stats)
    return () => {
      if (!target.connections.delete(stats)) return
      target.ejectionsOfClosed += stats().ejections
      if (target.connections.size === 0 && target.ejectionsOfClosed === 0) this.targets.delete(key)
    }
  }

  register(meter: Meter): void {
    const queued = meter.createObservableUpDownCounter('rdma_rpc.client.calls.queued', {
      unit: '{call}',
      description: 'Calls that wait for a server with room.',
    })
    const ejected = meter.createObservableUpDownCounter('rdma_rpc.client.servers.ejected', {
      unit: '{server}',
      description: 'Servers that outlier detection has taken out.',
    })
    const ejections = meter.createObservableCounter('rdma_rpc.client.ejections', {
      unit: '{ejection}',
      description: 'How often outlier detection has taken a server out.',
    })
    meter.addBatchObservableCallback(
      (result) => {
        for (const { attributes, connections, ejectionsOfClosed } of this.targets.values()) {
          const all = [...connections].map((stats) => stats())
          const sum = (key: Exclude<keyof ConnectionStats, 'paths'>): number =>
            all.reduce((total, stats) => total + stats[key], 0)
          result.observe(queued, sum('queuedCalls'), attributes)
          result.observe(ejected, sum('ejectedServers'), attributes)
          result.observe(ejections, ejectionsOfClosed + sum('ejections'), attributes)
        }
      },
      [queued, ejected, ejections],
    )
  }
}
