// Runs the client, and then times one of its calls.
import './client.js'
import { connect } from 'rdma-rpc'
import { Hello } from './contract.js'

const WARM_UP_MS = 500
const MEASURE_MS = 1000

const connection = await connect(process.argv[2] ?? 'shm://hello')
const hello = connection.client(Hello)
await printLatency(() => hello.add({ a: 2, b: 3 }))
await connection.close()

async function printLatency(call: () => Promise<unknown>): Promise<void> {
  await timeCalls(call, WARM_UP_MS)
  const timesMs = Float64Array.from(await timeCalls(call, MEASURE_MS)).sort()
  const percentile = (share: number) => `${(1000 * Number(timesMs[Math.floor(share * timesMs.length)])).toFixed(1)} µs`
  console.log(`Latency: p50 ${percentile(0.5)}, p99 ${percentile(0.99)} (${timesMs.length} round trips, one at a time)`)
}

async function timeCalls(call: () => Promise<unknown>, durationMs: number): Promise<number[]> {
  const timesMs: number[] = []
  let start = performance.now()
  for (const deadline = start + durationMs; start < deadline; ) {
    await call()
    const end = performance.now()
    timesMs.push(end - start)
    start = end
  }
  return timesMs
}
