import { isIP } from 'node:net'
import { checkInteger, invalid } from './errors.js'
import type { RdmaOptions } from './link.js'
import { checkFlag, ifGiven, type OptionTable, readGroup } from './options.js'

export const minBufferBytes = 1024
export const maxBufferBytes = 16 * 1024 * 1024
export const maxQueueDepth = 4096

const rdmaOptions = {
  devices: ifGiven(checkDevices),
  sourceAddress: ifGiven(checkOwnAddress),
  trafficClass: ifGiven((name, value) => checkInteger(name, value, 0, 255)),
  ackTimeoutMs: ifGiven(toTimeoutExponent),
  /** Undefined for a connection that borrows buffers as it needs them. */
  queueDepth: ifGiven((name, value) => checkInteger(name, value, 1, maxQueueDepth)),
  bufferBytes: (name, value = 8192) => checkInteger(name, value, minBufferBytes, maxBufferBytes),
  windows: (name, value = true) => checkFlag(name, value),
  /** Undefined leaves it to the device and the other settings. */
  sharedReceiveQueue: ifGiven(checkFlag),
  relaxedOrdering: (name, value = false) => checkFlag(name, value),
} satisfies OptionTable<RdmaOptions>

/** `RdmaOptions`, checked and with their defaults. */
export type RdmaSettings = ReturnType<typeof checkRdmaOptions>

export function checkRdmaOptions(options: RdmaOptions = {}) {
  const { ackTimeoutMs: ackTimeoutExponent, ...others } = readGroup('rdma', options, rdmaOptions)
  return { ...others, ackTimeoutExponent }
}

function checkOwnAddress(name: string, ip: unknown): string {
  if (typeof ip === 'string' && isIP(ip) !== 0) return ip
  throw invalid(`${name} must be an IP address of this host, without a port.`)
}

function checkDevices(name: string, devices: unknown): readonly string[] {
  const names: unknown[] = Array.isArray(devices) ? [...devices] : []
  if (names.length > 0 && names.every((each) => typeof each === 'string')) return names
  throw invalid(`${name} must be a list of one or more device names, as in ['mlx5_0'].`)
}

/** As the card takes it: the timeout is 4.096 µs times two to this power. */
function toTimeoutExponent(name: string, ms: number): number {
  if (typeof ms !== 'number' || !(ms > 0 && ms <= 3_600_000)) {
    throw invalid(`${name} must be a number above 0, and at most 3600000.`)
  }
  // Rounded up. An exponent of 0 would mean no timeout at all.
  return Math.max(1, Math.ceil(Math.log2(ms / 0.004096)))
}
