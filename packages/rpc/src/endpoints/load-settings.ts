import { totalmem } from 'node:os'
import { checkFlag, checkInteger } from '@rdma-rpc/core'
import type { ServerOptions } from '../api/endpoints.js'
import type { Limits } from '../connection/settings.js'
import { fragmentSlots } from '../wire/backlog.js'

export interface LoadSettings {
  readonly shedLoad: boolean
  readonly maxMemoryBytes: number
}

/** A client serves only the servers that it has chosen, within the limits of each connection. */
export const unlimited: LoadSettings = { shedLoad: false, maxMemoryBytes: Infinity }

export function checkLoadSettings(options: ServerOptions<unknown>, limits: Limits): LoadSettings {
  const { shedLoad = true, maxMemoryBytes = defaultMemoryBytes(limits) } = options
  return {
    shedLoad: checkFlag('shedLoad', shedLoad),
    maxMemoryBytes: maxMemoryBytes === Infinity ? Infinity : checkInteger('maxMemoryBytes', maxMemoryBytes, 1),
  }
}

/** The other half is for the program, for values that outgrow their bytes, and for garbage. */
function defaultMemoryBytes({ maxQueuedBytes, maxBufferedBytes, maxMessageBytes }: Limits): number {
  const memoryBytes = Math.min(totalmem(), process.constrainedMemory() || Infinity)
  const oneConnectionBytes = maxQueuedBytes + maxBufferedBytes + fragmentSlots * maxMessageBytes
  return Math.min(Math.max(Math.floor(memoryBytes / 2), oneConnectionBytes), Number.MAX_SAFE_INTEGER)
}
