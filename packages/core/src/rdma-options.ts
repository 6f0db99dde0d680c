import { isIP } from 'node:net'
import { checkInteger, invalid } from './errors.js'
import type { RdmaOptions } from './link.js'
import { checkFlag, checkOptionNames, type OptionNames } from './options.js'

export const minBufferBytes = 1024
export const maxBufferBytes = 16 * 1024 * 1024
export const maxQueueDepth = 4096

const names: OptionNames<RdmaOptions> = {
  devices: true,
  sourceAddress: true,
  trafficClass: true,
  ackTimeoutMs: true,
  queueDepth: true,
  bufferBytes: true,
  windows: true,
  sharedReceiveQueue: true,
  relaxedOrdering: true,
}

/** `RdmaOptions`, checked and with their defaults. */
export interface RdmaSettings {
  readonly devices: readonly string[] | undefined
  readonly sourceAddress: string | undefined
  readonly trafficClass: number | undefined
  /** As the card takes it: the timeout is 4.096 µs times two to this power. */
  readonly ackTimeoutExponent: number | undefined
  /** Undefined for a connection that borrows buffers as it needs them. */
  readonly queueDepth: number | undefined
  readonly bufferBytes: number
  readonly windows: boolean
  /** Undefined leaves it to the device and the other settings. */
  readonly sharedReceiveQueue: boolean | undefined
  readonly relaxedOrdering: boolean
}

export function checkRdmaOptions(options: RdmaOptions = {}): RdmaSettings {
  checkOptionNames('rdma', options, names)
  const { sourceAddress, trafficClass, ackTimeoutMs, queueDepth, bufferBytes = 8192, windows = true } = options
  const { sharedReceiveQueue, relaxedOrdering = false } = options
  if (sourceAddress !== undefined && (typeof sourceAddress !== 'string' || isIP(sourceAddress) === 0)) {
    throw invalid('rdma.sourceAddress must be an IP address of this host, without a port.')
  }
  return {
    devices: options.devices === undefined ? undefined : checkDevices(options.devices),
    sourceAddress,
    trafficClass: trafficClass === undefined ? undefined : checkInteger('rdma.trafficClass', trafficClass, 0, 255),
    ackTimeoutExponent: ackTimeoutMs === undefined ? undefined : ackTimeoutExponent(ackTimeoutMs),
    queueDepth: queueDepth === undefined ? undefined : checkInteger('rdma.queueDepth', queueDepth, 1, maxQueueDepth),
    bufferBytes: checkInteger('rdma.bufferBytes', bufferBytes, minBufferBytes, maxBufferBytes),
    windows: checkFlag('rdma.windows', windows),
    sharedReceiveQueue:
      sharedReceiveQueue === undefined ? undefined : checkFlag('rdma.sharedReceiveQueue', sharedReceiveQueue),
    relaxedOrdering: checkFlag('rdma.relaxedOrdering', relaxedOrdering),
  }
}

function checkDevices(devices: unknown): string[] {
  const names: unknown[] = Array.isArray(devices) ? [...devices] : []
  if (names.length > 0 && names.every((name) => typeof name === 'string')) return names
  throw invalid("rdma.devices must be a list of one or more device names, as in ['mlx5_0'].")
}

function ackTimeoutExponent(ms: number): number {
  if (typeof ms !== 'number' || !(ms > 0 && ms <= 3_600_000)) {
    throw invalid('rdma.ackTimeoutMs must be a number above 0, and at most 3600000.')
  }
  // Rounded up. An exponent of 0 would mean no timeout at all.
  return Math.max(1, Math.ceil(Math.log2(ms / 0.004096)))
}
