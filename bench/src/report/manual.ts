// The figures that the manual shows, and the scenarios that they come from.
import { everyRpc, findContender } from '../contenders/catalogue.js'
import { kinds } from '../shapes/kinds.js'
import { formatQuantity } from './quantity.js'
import type { Recording } from './record.js'
import type { Report } from './report.js'
import { markdownTable } from './text.js'

type Place = [scenario: string, subject: string, column: string]

/** Times and rates have three digits. A ratio has two, since runs differ by more than the third. */
function figure({ tables }: Report, [scenario, subject, column]: Place): string {
  const rows = tables.filter((table) => table.scenario === scenario).flatMap((table) => table.rows)
  const cell = rows.find(({ id }) => id === subject)?.cells[column]
  if (!cell) throw new Error(`Nothing is recorded: the scenario ${scenario} has no "${column}" for ${subject}.`)
  return cell.unit === '×' ? `${Number(cell.median.toPrecision(2))}` : formatQuantity(cell.median, cell.unit)
}

function table(heading: string[], rowsOf: (report: Report) => (string | Place)[][], firstFigure = 1) {
  return (report: Report) => {
    const rows = rowsOf(report).map((row) =>
      row.map((cell) => (typeof cell === 'string' ? cell : figure(report, cell))),
    )
    return markdownTable([heading, ...rows], firstFigure)
  }
}

const machine = ({ setting }: Report) => `Measured on: ${setting.machine}.`

const calls = table(
  ['', 'Link', 'Round trip', 'p99', '128 in flight'],
  ({ setting }) =>
    everyRpc
      .map(findContender)
      .filter(({ link }) => link !== 'rdma')
      .map(({ id, name, link }) => [
        name,
        setting.linkNames[link],
        ['latency', id, 'p50'],
        ['latency', id, 'p99'],
        ['rate', id, 'depth 128'],
      ]),
  2,
)

const SHAPES = ['shm', 'tcp', 'threads', 'python'].map((name) => `shapes-${name}`)

const shapes = table(['', 'Shared memory', 'TCP', 'Threads', 'Python server'], () =>
  Object.entries({ ...kinds, mean: { title: '**Geometric mean**' } }).map(([id, { title }]) => [
    title,
    ...SHAPES.map((scenario): Place => [scenario, id, 'usual']),
  ]),
)

const SIZES = ['64 KiB', '1 MiB', '16 MiB']
const WAYS = {
  'shm-upload': 'An array, shared memory',
  'shm-span': 'A span, shared memory',
  'unix-socket': 'Plain Unix socket',
  'tcp-upload': 'An array, TCP',
  socket: 'Plain TCP socket',
  grpc: 'grpc-js',
}

const arrays = table(['', ...SIZES], () =>
  Object.entries(WAYS).map(([id, title]) => [title, ...SIZES.map((size): Place => ['tensors', id, size])]),
)

const FEATURES = ['integrations', 'connecting', 'python-paths']

const features = table(['', 'Rate', '÷ by hand'], ({ tables }) =>
  tables
    .filter(({ scenario }) => FEATURES.includes(scenario))
    .flatMap(({ scenario, rows }) =>
      rows.map(({ id, name }): (string | Place)[] => [name, [scenario, id, 'ours'], [scenario, id, 'ratio']]),
    ),
)

// biome-ignore format: a table, one row a line
const headlines = table(['Between two processes', 'rdma-rpc on shared memory', 'A Unix socket with msgpackr'], () => [
  ["A small call's round trip", ['latency', 'shm-value', 'p50'], ['latency', 'unix-socket', 'p50']],
  ['Small calls, 128 in flight', ['rate', 'shm-value', 'depth 128'], ['rate', 'unix-socket', 'depth 128']],
  ['Chat histories of 30 turns', ['shapes-shm', 'chat', 'ours'], ['shapes-shm', 'chat', 'peer']],
  ['Pages of 1,000 rows, as `list(struct())`', ['rows', 'rows-struct', '1,000 rows'], ['rows', 'unix-socket', '1,000 rows']],
  ['Arrays of 1 MiB', ['tensors', 'shm-upload', '1 MiB'], ['tensors', 'unix-socket', '1 MiB']],
])

const VERBS = {
  'p50 round trip': 'Round trip of 64 bytes',
  'depth 128': '128 in flight',
  read: 'Reads of 1 MiB',
  write: 'Writes of 1 MiB',
}

const verbs = table(['', 'rdma-rpc', 'perftest'], () =>
  Object.entries(VERBS).map(([column, title]) => [
    title,
    ['verbs', 'rdma-value', column],
    ['verbs', 'perftest', column],
  ]),
)

export const onTheHost: Recording = {
  parts: [
    { only: ['rate', 'latency'], with: everyRpc.filter((id) => !id.startsWith('rdma')) },
    { only: ['rows'], with: ['rows-struct', 'unix-socket'] },
    { only: SHAPES, sizes: ['usual'], runs: 2 },
    { only: ['tensors'], with: ['shm-value', 'shm-spans', 'tcp-value', 'unix-socket', 'socket', 'grpc'], runs: 1 },
    { only: FEATURES, runs: 1 },
    { only: ['overload'], with: ['shm-jobs', 'grpc'], runs: 1 },
  ],
  pages: { 'README.md': { headlines }, 'docs/performance.md': { machine, calls, shapes, arrays, features } },
}

export const onSoftRoce: Recording = {
  parts: [{ only: ['verbs'], with: ['rdma-value'], runs: 3 }],
  pages: { 'docs/performance.md': { 'Soft-RoCE': (report) => `${verbs(report)}\n\n${machine(report)}` } },
}
