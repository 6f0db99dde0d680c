// Receives 400 MiB in arrays of as many KiB as its argument says, and prints what the collector did.
import { constants, PerformanceObserver } from 'node:perf_hooks'
import { setImmediate as nextTurn } from 'node:timers/promises'
import v8 from 'node:v8'
import { runInNewContext } from 'node:vm'
import { allocateReceived } from '@rdma-rpc/core'

const { setFlagsFromString } = v8
let flagsSet = 0
v8.setFlagsFromString = (flags) => {
  flagsSet++
  setFlagsFromString(flags)
}
const kinds = []
const observer = new PerformanceObserver((list) => kinds.push(...list.getEntries().map(({ detail }) => detail.kind)))
observer.observe({ entryTypes: ['gc'] })
const bytes = Number(process.argv[2]) * 1024
const kept = allocateReceived(bytes).fill(7)
for (let count = 0; count < (400 * 2 ** 20) / bytes; count++) {
  allocateReceived(bytes).fill(1)
  await nextTurn()
}
console.log(
  JSON.stringify({
    youngCollections: kinds.filter((kind) => kind === constants.NODE_PERFORMANCE_GC_MINOR).length,
    flagsSet,
    isKeptIntact: kept.every((byte) => byte === 7),
    exposed: [typeof globalThis.gc, runInNewContext('typeof gc')],
  }),
)
