// Receives 400 messages, of as many MiB as its argument says, without the flag --expose-gc, and prints what the collector did.
import { constants, PerformanceObserver } from 'node:perf_hooks'
import { setImmediate as nextTurn } from 'node:timers/promises'
import { getHeapStatistics } from 'node:v8'
import { runInNewContext } from 'node:vm'
import { allocateReceived } from '@rdma-rpc/core'

const kinds = []
const observer = new PerformanceObserver((list) => kinds.push(...list.getEntries().map(({ detail }) => detail.kind)))
observer.observe({ entryTypes: ['gc'] })
const kept = allocateReceived(2 ** 20).fill(7)
let mostCountedBytes = 0
for (let count = 0; count < 400; count++) {
  allocateReceived(Number(process.argv[2]) * 2 ** 20).fill(1, 0, 2 ** 20)
  if (count > 10) mostCountedBytes = Math.max(mostCountedBytes, getHeapStatistics().external_memory)
  await nextTurn()
}
console.log(
  JSON.stringify({
    youngCollections: kinds.filter((kind) => kind === constants.NODE_PERFORMANCE_GC_MINOR).length,
    fullCollections: kinds.filter((kind) => kind === constants.NODE_PERFORMANCE_GC_MAJOR).length,
    mostCountedBytes,
    isKeptIntact: kept.every((byte) => byte === 7),
    exposed: [typeof globalThis.gc, runInNewContext('typeof gc')],
  }),
)
