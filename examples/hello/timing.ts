const WARM_UP_MS = 500
const MEASURE_MS = 500

/** Repeats a call, one at a time, and describes its round trips. */
export async function describeLatency(call: () => Promise<unknown>): Promise<string> {
  await timeCalls(call, WARM_UP_MS)
  const timesMs = Float64Array.from(await timeCalls(call, MEASURE_MS)).sort()
  const percentile = (share: number) => `${(1000 * Number(timesMs[Math.floor(share * timesMs.length)])).toFixed(1)} µs`
  return `p50 ${percentile(0.5)}, p99 ${percentile(0.99)} (${timesMs.length} round trips, one at a time)`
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
