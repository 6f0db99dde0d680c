import { isRecord, protocolError, RpcError } from '@rdma-rpc/core'
import type { Peer } from '../api/peer.js'
import { type MethodSample, maxIntervalMs, minIntervalMs, monitor, type Sample } from '../endpoints/monitor.js'
import { type Command, exitCodes, UsageError } from './command.js'
import { connectionFlags, withConnection } from './connection.js'
import { metadataFlag, metadataOf } from './services.js'
import { type Check, isNumber, isText, listOf, optional, recordOf } from './shapes.js'

const defaultIntervalMs = 1000

export const top: Command = {
  name: 'top',
  operands: { usage: 'ADDRESS', min: 1, max: 1 },
  summary: "Watch a server's rates, errors and latency",
  details: 'The server must be created with `monitor: true`. Of a cluster, it shows the worker that it reaches.',
  flags: {
    interval: { value: 'MS', help: `The length of each sample (default ${defaultIntervalMs})` },
    count: { value: 'N', help: 'Stop after this many samples' },
    ...metadataFlag,
    ...connectionFlags,
  },

  async run(given, output) {
    const intervalMs = given.count('interval', maxIntervalMs) ?? defaultIntervalMs
    if (intervalMs < minIntervalMs) throw new UsageError(`--interval takes at least ${minIntervalMs} milliseconds.`)
    let left = given.count('count', Number.MAX_SAFE_INTEGER) ?? Infinity
    const metadata = metadataOf(given)

    await withConnection(given, output, async (server) => {
      try {
        for await (const sample of server.client(monitor).watch({ intervalMs }, { metadata })) {
          if (!isSample(sample)) throw protocolError('its sample is malformed')
          const report = reportOf(sample, server)
          await output.screen(report, format(report))
          if (--left === 0) break
        }
      } catch (cause) {
        if (!(cause instanceof RpcError) || cause.code !== 'UNIMPLEMENTED') throw cause
        const message = `${given.operands[0]} cannot be watched. Create its server with \`monitor: true\`.`
        throw new RpcError('UNIMPLEMENTED', message, { cause })
      }
    })
    return exitCodes.ok
  },
}

type MethodReport = MethodSample & { callsPerSecond: number; errorsPerSecond: number }
type Report = Omit<Sample, 'methods'> & Pick<Peer, 'address' | 'transport'> & { methods: MethodReport[] }

/** With the busiest method first. */
function reportOf(sample: Sample, { address, transport }: Peer): Report {
  const methods = sample.methods.map((method) => ({
    ...method,
    callsPerSecond: perSecond(method.calls, sample),
    errorsPerSecond: perSecond(
      Object.values(method.errors).reduce((sum, count) => sum + count, 0),
      sample,
    ),
  }))
  return { ...sample, address, transport, methods: methods.sort((first, second) => second.calls - first.calls) }
}

function perSecond(count: number, { intervalMs }: Pick<Sample, 'intervalMs'>): number {
  return (count * 1000) / intervalMs
}

function format(report: Report): string[] {
  const { address, pid, connections, activeCalls, memory, methods } = report
  const rows = methods.map(({ name, callsPerSecond, errorsPerSecond, latencyUs, errors }) => [
    name,
    ...[callsPerSecond, errorsPerSecond].map((rate) => rate.toFixed(rate < 100 ? 1 : 0)),
    ...[latencyUs?.median, latencyUs?.p99, latencyUs?.max].map(duration),
    Object.entries(errors)
      .map(([code, count]) => `${code} ${count}`)
      .join(', '),
  ])
  return [
    `${address}  pid ${pid}  connections ${connections}  running calls ${activeCalls}  ${traffic(report, report)}`,
    `Memory: resident ${size(memory.rssBytes)}  heap ${size(memory.heapUsedBytes)}  ` +
      `external ${size(memory.externalBytes)}  pinned ${size(memory.pinnedBytes)}`,
    ...(report.cards ?? []).map(
      (card) =>
        `Card ${card.device}: paths up ${card.up}  idle ${card.idle}  down ${card.down}  ${traffic(card, report)}`,
    ),
    '',
    ...tabulate([['METHOD', 'CALLS/S', 'ERRORS/S', 'MEDIAN', 'P99', 'MAX', 'CODES'], ...rows]),
  ]
}

function traffic({ bytesReceived, bytesSent }: Pick<Sample, 'bytesReceived' | 'bytesSent'>, report: Report): string {
  return `in ${size(perSecond(bytesReceived, report))}/s  out ${size(perSecond(bytesSent, report))}/s`
}

/** The first and the last column hold text, and those between them numbers. */
function tabulate(rows: string[][]): string[] {
  const nameWidth = rows.reduce((width, [name = '']) => Math.max(width, name.length), 0)
  return rows.map(([name = '', ...cells]) => {
    const numbers = cells.slice(0, -1).map((cell) => cell.padStart(10))
    return `${name.padEnd(nameWidth)}${numbers.join('')}  ${cells.at(-1)}`.trimEnd()
  })
}

function size(bytes: number): string {
  const power = Math.min(3, Math.floor(Math.log2(Math.max(1, bytes)) / 10))
  return `${(bytes / 1024 ** power).toFixed(power === 0 ? 0 : 1)} ${['B', 'KiB', 'MiB', 'GiB'][power]}`
}

function duration(microseconds: number | undefined): string {
  if (microseconds === undefined) return '-'
  if (microseconds < 1000) return `${microseconds.toFixed(1)} us`
  return microseconds < 1e6 ? `${(microseconds / 1000).toFixed(1)} ms` : `${(microseconds / 1e6).toFixed(1)} s`
}

const numbers = (...names: string[]): Record<string, Check> => Object.fromEntries(names.map((name) => [name, isNumber]))

const isMethod = recordOf({
  name: isText,
  calls: isNumber,
  errors: (candidate) => isRecord(candidate) && Object.values(candidate).every(isNumber),
  latencyUs: optional(recordOf(numbers('median', 'p99', 'max'))),
})
const isSample = recordOf({
  ...numbers('pid', 'intervalMs', 'connections', 'activeCalls', 'bytesReceived', 'bytesSent'),
  memory: recordOf(numbers('rssBytes', 'heapUsedBytes', 'externalBytes', 'pinnedBytes')),
  methods: listOf(isMethod),
  cards: optional(listOf(recordOf({ device: isText, ...numbers('up', 'idle', 'down', 'bytesReceived', 'bytesSent') }))),
})
