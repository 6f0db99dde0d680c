// Receives 400 MiB without the flag --expose-gc, and prints what the collector did.
import { constants, PerformanceObserver } from 'node:perf_hooks'
import { setImmediate as nextTurn } from 'node:timers/promises'
import { runInNewContext } from 'node:vm'
import { allocateReceived } from '@rdma-rpc/core'

const kinds = []
const observer = new PerformanceObserver((list) => kinds.push(...list.getEntries().map(({ detail }) => detail.kind)))
observer.observe({ entryTypes: ['gc'] })
const kept = allocateReceived(2 ** 20).fill(7)
for (let count = 0; count < 400; count++) {
  allocateReceived(2 ** 20).fill(1)
  await nextTurn()
}
console.log(
  JSON.stringify({
    youngCollections: kinds.filter((kind) => kind === constants.NODE_PERFORMANCE_GC_MINOR).length,
    isKeptIntact: kept.every((byte) => byte === 7),
    exposed: [typeof globalThis.gc, runInNewContext('typeof gc')],
  }),
)
