import { checkInteger, checkOptionNames, checkRdmaOptions, intakeOf, invalid, longestTimerMs } from '@rdma-rpc/core'
import type { EndpointOptions } from '../api/endpoints.js'
import type { KeepaliveSettings } from '../connection/keepalive.js'
import type { ConnectionSettings, Limits } from '../connection/settings.js'
import { guardLogger } from '../logging/guard.js'
import { checkExposed } from '../memory/expose.js'
import { maxWindowBytes } from '../messages/sender.js'
import { checkChoice, checkMs } from '../support/checks.js'

const KiB = 1024
const MiB = 1024 * KiB

/** Each numeric option of both ends, with its default and its range. */
const numbers = {
  maxMessageBytes: [64 * MiB, 1, 2046 * MiB],
  maxMetadataBytes: [32 * KiB, 64, 512 * KiB],
  maxDepth: [128, 1, 1000],
  maxQueuedBytes: [256 * MiB, 1, Number.MAX_SAFE_INTEGER],
  maxBufferedBytes: [1024 * MiB, 1, Number.MAX_SAFE_INTEGER],
  streamWindowBytes: [256 * KiB, 1, maxWindowBytes],
  revokeTimeoutMs: [10_000, 1, longestTimerMs],
  maxCallsPerConnection: [65_536, 1, 2 ** 24],
} as const satisfies Record<keyof Limits, readonly number[]>

/** An endpoint's options, checked and with their defaults. */
export interface Settings extends ConnectionSettings {
  readonly use: NonNullable<EndpointOptions['use']>
  readonly keepalive: KeepaliveSettings | undefined
}

export function checkSettings(options: EndpointOptions): Settings {
  const { expose = {}, use = [], poll = 'adaptive', rdma = {}, keepalive = {}, logger } = options
  const checked = Object.entries(numbers).map(([name, [fallback, min, max]]) => {
    return [name, checkInteger(name, options[name as keyof Limits] ?? fallback, min, max)]
  })
  const limits: Limits = Object.fromEntries(checked)
  if (options.streamWindowBytes === undefined) {
    limits.streamWindowBytes = Math.min(limits.streamWindowBytes, limits.maxBufferedBytes)
  } else if (limits.streamWindowBytes > limits.maxBufferedBytes) {
    throw invalid('streamWindowBytes must not be above maxBufferedBytes, or no stream could open.')
  }
  if (!Array.isArray(use) || !use.every((middleware) => typeof middleware === 'function')) {
    throw invalid('use must be an array of middleware functions.')
  }
  const intake = intakeOf(options.pool)
  if (options.pool !== undefined && intake === undefined) {
    throw invalid('pool must be a pool, as in { pool: await createPool({ bytes }) }.')
  }
  // On every link, so that a mistake does not wait for the first host with a card.
  checkRdmaOptions(rdma)
  return {
    ...limits,
    intake,
    expose: typeof expose === 'function' ? expose : checkExposed(expose),
    use: [...use],
    poll: checkChoice('poll', poll, ['adaptive', 'busy', 'event']),
    rdma: { ...rdma },
    keepalive: keepalive === false ? undefined : checkKeepalive(keepalive),
    logger: guardLogger(logger),
  }
}

function checkKeepalive(options: Exclude<EndpointOptions['keepalive'], false | undefined>): KeepaliveSettings {
  checkOptionNames('keepalive', options, { intervalMs: true, timeoutMs: true })
  const { intervalMs = 10_000, timeoutMs = 20_000 } = options
  return {
    intervalMs: checkMs('keepalive.intervalMs', intervalMs),
    timeoutMs: checkMs('keepalive.timeoutMs', timeoutMs),
  }
}
