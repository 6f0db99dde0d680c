import { createHistogram } from 'node:perf_hooks'

export function median(values: readonly number[]): number | undefined {
  const sorted = values.toSorted((a, b) => a - b)
  const [below, above] = [sorted[(sorted.length - 1) >> 1], sorted[sorted.length >> 1]]
  return below === undefined || above === undefined ? undefined : (below + above) / 2
}

export function geometricMean(values: readonly number[]): number {
  return Math.exp(values.reduce((sum, value) => sum + Math.log(value), 0) / values.length)
}

/** Percentiles in microseconds, from an HDR histogram of nanoseconds. p99.9 needs a thousand samples. */
export function percentilesUs(samplesMs: Iterable<number>): { p50: number; p99: number; p999: number | undefined } {
  const histogram = createHistogram({ figures: 3 })
  for (const ms of samplesMs) histogram.record(Math.max(1, Math.round(ms * 1e6)))
  if (histogram.count === 0) throw new Error('Cannot take percentiles: nothing was timed.')
  const at = (percentile: number) => histogram.percentile(percentile) / 1000
  return { p50: at(50), p99: at(99), p999: histogram.count >= 1000 ? at(99.9) : undefined }
}

export function perSecond({ operations, elapsedMs }: { operations: number; elapsedMs: number }): number {
  return (operations / elapsedMs) * 1000
}
