// Features beyond the plain call, each beside what one would write by hand.
import { findContender } from '../contenders/catalogue.js'
import { isInstalled } from '../limits/tool.js'
import { SUBSCRIBERS } from '../load/payloads.js'
import { BURST_ITEMS, type Work } from '../load/workloads.js'
import type { Stage } from '../stage.js'
import { perSecond } from '../statistics.js'
import { needsPython } from './python.js'
import { type Figure, figures, MiB, type Scenario } from './scenario.js'

/** `each` is the number of calls or messages in one operation. */
type Comparison = [name: string, ours: string, theirs: string, work: Work, depth: number, each?: number]

function comparisons(name: string, title: string, rows: Comparison[], obstacle: () => string | undefined): Scenario {
  return {
    name,
    title,
    once: true,
    obstacle,
    async run(stage) {
      const all: Figure[] = []
      for (const row of rows) all.push(...(await compare(stage, row)))
      return all
    },
  }
}

function compare(stage: Stage, [name, ours, theirs, work, depth, each = 1]: Comparison): Promise<Figure[]> {
  return stage.withOwnPairs([ours, theirs], async (pairs) => {
    if (pairs.length < 2) return []
    const trials = pairs.map((pair) => ({ pair, work, loop: { kind: 'pipelined', depth } }) as const)
    const [our = 0, their = 0] = (await stage.compare(trials, 360)).map((result) => perSecond(result) * each)
    const subject = { id: name, name, link: findContender(ours).link }
    return [
      ...figures(subject, '/s', { ours: our, 'by hand': their }),
      ...figures(subject, '×', { ratio: our / their }),
    ]
  })
}

const echo = { kind: 'echo' } as const
const stream = { kind: 'stream' } as const
const connect = { kind: 'connect' } as const
const delegated = (task: 'one' | 'many' | 'stream') => ({ kind: 'delegated', task }) as const

// biome-ignore format: a table, one comparison a line
export const integrations = comparisons('integrations', 'Calls or messages a second beside a socket that does the same', [
  ['TLS, small calls', 'tls', 'tls-by-hand', echo, 64],
  ['TLS, 1 MiB arguments', 'tls', 'tls-by-hand', { kind: 'upload', bytes: MiB }, 4],
  ['A Standard Schema (zod)', 'zod', 'zod-by-hand', echo, 64],
  ['Protobuf', 'protobuf', 'protobuf-by-hand', echo, 64],
  ['OpenTelemetry', 'telemetry', 'telemetry-by-hand', echo, 64],
  [`A topic with ${SUBSCRIBERS} subscribers`, 'topics', 'topics-by-hand', stream, 1, BURST_ITEMS * SUBSCRIBERS],
], () => (isInstalled('openssl') ? undefined : 'openssl is not installed'))

// biome-ignore format: a table, one comparison a line
export const connecting = comparisons('connecting', 'Connecting, one call and closing, a second', [
  ['Connecting, shared memory', 'shm-plain', 'unix-socket', connect, 1],
  ['Connecting, TCP', 'tcp-plain', 'socket', connect, 1],
  ['Connecting, TLS', 'tls', 'tls-by-hand', connect, 1],
], () => (isInstalled('openssl') ? undefined : 'openssl is not installed'))

// biome-ignore format: a table, one comparison a line
export const pythonPaths = comparisons('python-paths', 'Calls or items a second with Python, beside asyncio with msgpack', [
  ['Python client, one call at a time', 'python-client', 'python-client-by-hand', delegated('one'), 1, BURST_ITEMS],
  ['Python client, 64 in flight', 'python-client', 'python-client-by-hand', delegated('many'), 1, BURST_ITEMS],
  ['Python client, reading a stream', 'python-client', 'python-client-by-hand', delegated('stream'), 1, BURST_ITEMS],
  ['Python server, writing a stream', 'python-shm', 'python-asyncio', stream, 1, BURST_ITEMS],
  ['Python server, a small struct()', 'python-struct', 'python-asyncio', echo, 64],
  ['Python server, 300 rows of list(struct())', 'python-rows', 'python-asyncio', { kind: 'page', rows: 300 }, 8],
], needsPython)
