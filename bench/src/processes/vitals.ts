// What either end of a pair reports about its own process.
import { readFileSync } from 'node:fs'
import { performance } from 'node:perf_hooks'

export interface Usage {
  cpuUs: number
  sends: number
}

export interface Footprint {
  residentBytes: number
  /** Without shared pages: mapping a peer's pool takes no more of the machine's memory. */
  privateBytes: number
  pinnedBytes: number
}

function footprint(): Footprint {
  if (process.platform !== 'linux') {
    const residentBytes = process.memoryUsage.rss()
    return { residentBytes, privateBytes: residentBytes, pinnedBytes: 0 }
  }
  const status = readFileSync('/proc/self/status', 'latin1')
  const field = (name: string) => 1024 * Number(new RegExp(`^${name}:\\s*(\\d+)`, 'm').exec(status)?.[1])
  return { residentBytes: field('VmRSS'), privateBytes: field('RssAnon'), pinnedBytes: field('VmPin') }
}

/** Calls `sample` on a timer, and a last time when stopped, so that a timer that never fired still shows. */
function watch(intervalMs: number, sample: () => void): () => void {
  const timer = setInterval(sample, intervalMs)
  return () => {
    clearInterval(timer)
    sample()
  }
}

export function createVitals(sends: () => number) {
  let readings: number[] = []
  let stop = () => {}
  const held: object[][] = []

  return {
    usage(): Usage {
      const { user, system } = process.cpuUsage()
      return { cpuUs: user + system, sends: sends() }
    },

    footprint(): Footprint {
      globalThis.gc?.()
      return footprint()
    },

    /** Keeps small objects alive, as a cache does, so that a full collection has this much to walk. */
    holdHeap(bytes: number): void {
      globalThis.gc?.()
      const wanted = process.memoryUsage().heapUsed + bytes
      while (process.memoryUsage().heapUsed < wanted) {
        held.push(Array.from({ length: 10_000 }, (_, id) => ({ id, key: `key-${id}`, tags: [id] })))
      }
    },

    /** Reads how many milliseconds late a 1 ms timer is. */
    watchTimer(): void {
      let last = performance.now()
      stop = watch(1, () => {
        const now = performance.now()
        readings.push(Math.max(0, now - last - 1))
        last = now
      })
    },

    /** Reads how many bytes of private memory the process has gained. */
    watchMemory(): void {
      globalThis.gc?.()
      const before = footprint().privateBytes
      stop = watch(10, () => readings.push(Math.max(0, footprint().privateBytes - before)))
    },

    endWatch(): number[] {
      stop()
      const taken = readings
      readings = []
      return taken
    },
  }
}
