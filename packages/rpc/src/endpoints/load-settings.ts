import { availableParallelism, totalmem } from 'node:os'
import { checkFlag, checkInteger } from '@rdma-rpc/core'
import type { ServerOptions } from '../api/endpoints.js'
import { isClusterWorker } from './cluster/worker.js'

export interface LoadSettings {
  readonly shedLoad: boolean
  readonly maxMemoryBytes: number
}

/** A client serves only the servers that it has chosen, within the limits of each connection. */
export const unlimited: LoadSettings = { shedLoad: false, maxMemoryBytes: Infinity }

export function checkLoadSettings(options: ServerOptions<unknown>): LoadSettings {
  const { shedLoad = true, maxMemoryBytes = defaultMemoryBytes() } = options
  return {
    shedLoad: checkFlag('shedLoad', shedLoad),
    maxMemoryBytes: maxMemoryBytes === Infinity ? Infinity : checkInteger('maxMemoryBytes', maxMemoryBytes, 1),
  }
}

/** The other half is for the program, for values that outgrow their bytes, and for garbage. */
function defaultMemoryBytes(): number {
  const memoryBytes = Math.min(totalmem(), process.constrainedMemory() || Infinity)
  // A worker cannot know how many others there are, and one for each core is usual.
  const processes = isClusterWorker() ? availableParallelism() : 1
  return Math.ceil(memoryBytes / 2 / processes)
}
