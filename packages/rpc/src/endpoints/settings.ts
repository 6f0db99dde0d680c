// Every option of createServer() and connect(), with its default and its check.
import { availableParallelism, totalmem } from 'node:os'
import {
  checkFlag,
  checkInteger,
  checkObject,
  checkOptionNames,
  checkRdmaOptions,
  ifGiven,
  intakeOf,
  invalid,
  longestTimerMs,
  namesOf,
  type OptionTable,
  readGroup,
  readOptions,
  type SettingsOf,
} from '@rdma-rpc/core'
import type { BalanceOptions, EndpointOptions, ServerOptions } from '../api/endpoints.js'
import { guardLogger } from '../logging/guard.js'
import { checkExposed } from '../memory/expose.js'
import { copyMetadata } from '../messages/metadata.js'
import { maxWindowBytes } from '../messages/sender.js'
import { checkChoice, checkMs } from '../support/checks.js'
import { isClusterWorker } from './cluster/worker.js'

const KiB = 1024
const MiB = 1024 * KiB

function limit(fallback: number, min: number, max?: number) {
  return (name: string, value: unknown) => checkInteger(name, value ?? fallback, min, max)
}

const keepaliveOptions = {
  intervalMs: (name: string, value = 10_000) => checkMs(name, value),
  timeoutMs: (name: string, value = 20_000) => checkMs(name, value),
}

export const endpointOptions = {
  expose: (_name, value = {}) => (typeof value === 'function' ? value : checkExposed(value)),
  pool: ifGiven((name, value) => {
    const intake = intakeOf(value)
    if (intake !== undefined) return intake
    throw invalid(`${name} must be a pool, as in { pool: await createPool({ bytes }) }.`)
  }),
  use(name, value = []) {
    if (Array.isArray(value) && value.every((middleware) => typeof middleware === 'function')) return [...value]
    throw invalid(`${name} must be an array of middleware functions.`)
  },
  logger: (_name, value) => guardLogger(value),
  maxMessageBytes: limit(64 * MiB, 1, 2046 * MiB),
  maxMetadataBytes: limit(32 * KiB, 64, 512 * KiB),
  maxDepth: limit(128, 1, 1000),
  maxQueuedBytes: limit(256 * MiB, 1),
  maxBufferedBytes: limit(1024 * MiB, 1),
  maxCallsPerConnection: limit(65_536, 1, 2 ** 24),
  streamWindowBytes: limit(256 * KiB, 1, maxWindowBytes),
  revokeTimeoutMs: limit(10_000, 1, longestTimerMs),
  rdma(_name, value = {}) {
    // On every link, so that a mistake does not wait for the first host with a card.
    checkRdmaOptions(value)
    return { ...value }
  },
  poll: (name, value = 'adaptive') => checkChoice(name, value, ['adaptive', 'busy', 'event']),
  keepalive: (name, value = {}) => (value === false ? undefined : readGroup(name, value, keepaliveOptions)),
} satisfies OptionTable<EndpointOptions>

const serverOptions = {
  authenticate: (_name, value) => value,
  tls: (name, value) => (value === undefined ? undefined : { ...checkObject(name, value) }),
  reflection: (name, value = true) => checkFlag(name, value),
  monitor: (name, value = false) => checkFlag(name, value),
  maxConnections: (name, value = 10_000) => checkInteger(name, value, 1),
  maxHandshakes: (name, value = 2048) => checkInteger(name, value, 1),
  handshakeTimeoutMs: (name, value = 20_000) => checkMs(name, value),
  shedLoad: (name, value = true) => checkFlag(name, value),
  maxMemoryBytes: (name, value = defaultMemoryBytes()) => (value === Infinity ? value : checkInteger(name, value, 1)),
} satisfies OptionTable<Omit<ServerOptions<unknown>, keyof EndpointOptions>>

const clientOptions = {
  signal: (_name, value) => value,
  timeoutMs: (name, value = 20_000) => (value === Infinity ? value : checkMs(name, value, 0)),
  credentials: (_name, value = {}) => (typeof value === 'function' ? value : copyMetadata(value, 'The credentials')),
  tls: (name, value) => (value === undefined ? undefined : { ...checkObject(name, value) }),
  reconnect: (name, value = {}) => (value === false ? undefined : checkReconnect(name, value)),
  retries: (name, value = 0) => checkInteger(name, value, 0),
  connections: (name, value = 1) => checkInteger(name, value, 1, 1024),
  balance: (name, value = 'round-robin') => checkChoice(name, value, ['round-robin', 'least-busy']),
  maxCallsPerServer: (name, value = Infinity) => (value === Infinity ? value : checkInteger(name, value, 1)),
  outlierDetection: (name, value = true) => checkFlag(name, value),
  resolveIntervalMs: (name, value = 10_000) => checkMs(name, value),
} satisfies OptionTable<Omit<BalanceOptions, keyof EndpointOptions>>

/** What both ends have. Calls can reach it, so it holds no credentials and no keys. */
export type Settings = ReturnType<typeof checkSettings>
export type ServerSettings = SettingsOf<typeof serverOptions>
export type ClientSettings = SettingsOf<typeof clientOptions>

export function checkSettings(options: EndpointOptions) {
  const { pool: intake, streamWindowBytes, ...others } = readOptions(options, endpointOptions)
  if (options.streamWindowBytes !== undefined && streamWindowBytes > others.maxBufferedBytes) {
    throw invalid('streamWindowBytes must not be above maxBufferedBytes, or no stream could open.')
  }
  return { ...others, intake, streamWindowBytes: Math.min(streamWindowBytes, others.maxBufferedBytes) }
}

export function checkServerSettings(options: ServerOptions<unknown>): ServerSettings {
  checkNames('createServer()', options, serverOptions, {
    credentials: 'To check those of its clients, give it authenticate',
    signal: 'To stop it, call close()',
    timeoutMs: 'A caller sets the deadline of its call, and handshakeTimeoutMs bounds the handshake',
  })
  return readOptions(options, serverOptions)
}

export function checkClientSettings(options: BalanceOptions): ClientSettings {
  checkNames('connect()', options, clientOptions, {
    authenticate: 'Give it credentials to send, or tls to verify the server',
  })
  return readOptions(options, clientOptions)
}

/** One object may serve both ends, so each tolerates the other's names, except those that would seem to guard this end. */
function checkNames(owner: string, options: object, own: object, misplaced: Record<string, string>): void {
  const ofEitherEnd = namesOf({ ...serverOptions, ...clientOptions })
  checkOptionNames(owner, options, namesOf({ ...endpointOptions, ...own }), ofEitherEnd)
  for (const [name, remedy] of Object.entries(misplaced)) {
    if (Reflect.get(options, name) !== undefined) throw invalid(`"${name}" is no option of ${owner}. ${remedy}.`)
  }
}

/** Each bound that is left out gives way to the other. */
function checkReconnect(name: string, options: { minMs?: number; maxMs?: number }): { minMs: number; maxMs: number } {
  const { minMs, maxMs } = checkOptionNames(name, options, { minMs: true, maxMs: true })
  const max = checkMs('reconnect.maxMs', maxMs ?? Math.max(5000, Number(minMs) || 0))
  const min = checkMs('reconnect.minMs', minMs ?? Math.min(100, max))
  if (min > max) throw invalid('reconnect.minMs must not be above reconnect.maxMs.')
  return { minMs: min, maxMs: max }
}

/** V8 lets its heap grow to half of the memory, and the allocator meanwhile keeps a budget's worth of freed arrays. */
function defaultMemoryBytes(): number {
  const memoryBytes = Math.min(totalmem(), process.constrainedMemory() || Infinity)
  // A worker cannot know how many others there are, and one for each core is usual.
  const processes = isClusterWorker() ? availableParallelism() : 1
  return Math.ceil(memoryBytes / 4 / processes)
}
