import { readFileSync } from 'node:fs'

const residentBytes = (kind) =>
  1024 * Number(readFileSync('/proc/self/status', 'latin1').match(`Rss${kind}:\\s*(\\d+)`)[1])

/**
 * Samples this process until the returned function is called, which gives the peak growth of its private memory, and
 * its shared memory. Pools are shared memory, and over shm:// a process also counts the pages of its peer's pool.
 */
export function watchMemory() {
  const before = residentBytes('Anon')
  let peak = before
  const sample = () => {
    peak = Math.max(peak, residentBytes('Anon'))
  }
  const timer = setInterval(sample, 20).unref()
  return () => {
    clearInterval(timer)
    sample()
    return { privateGrowth: peak - before, shared: residentBytes('Shmem') }
  }
}
