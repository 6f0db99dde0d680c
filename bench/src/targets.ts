// The speed that the project holds itself to.
import { onRelease } from './contenders/catalogue.js'
import { NOMINAL_CAPACITY } from './load/jobs.js'
import type { Place, Relation, Target } from './report/verdicts.js'
import { KiB, MiB, type Unit } from './scenarios/scenario.js'

type Bound = readonly [Relation, number]

function ratio(text: string, scenario: string, figure: Place, over: Place, [relation, bound]: Bound): Target {
  return { text, scenario, figure, over, relation, bound }
}

function versus(text: string, scenario: string, column: string, ours: string, theirs: string, bound: Bound): Target {
  return ratio(text, scenario, [ours, column], [theirs, column], bound)
}

function absolute(text: string, scenario: string, figure: Place, [relation, bound]: Bound, unit: Unit): Target {
  return { text, scenario, figure, unit, relation, bound }
}

const ways = Object.entries({ upload: 'argument', download: 'result', items: 'stream item' })
const timerColumns = ['client, depth 1', 'server, depth 1', 'client, depth 128', 'server, depth 128']

// biome-ignore format: a table, one target a line
const calls = [
  versus('shm value(): p50 ÷ plain socket', 'latency', 'p50', 'shm-value', 'socket', ['at most', 1 / 8]),
  versus('shm struct(): p50 ÷ plain socket', 'latency', 'p50', 'shm-struct', 'socket', ['at most', 1 / 25]),
  ratio('shm struct(): p99 ÷ its p50', 'latency', ['shm-struct', 'p99'], ['shm-struct', 'p50'], ['at most', 5]),
  versus('shm value(): rate at depth 128 ÷ plain socket', 'rate', 'depth 128', 'shm-value', 'socket', ['at least', 1.2]),
  versus('shm value(): rate at depth 128 ÷ grpc-js', 'rate', 'depth 128', 'shm-value', 'grpc', ['at least', 75]),
  versus('shm struct(): rate at depth 128 ÷ plain socket', 'rate', 'depth 128', 'shm-struct', 'socket', ['at least', 4]),
  versus('tcp value(): p50 ÷ plain socket', 'latency', 'p50', 'tcp-value', 'socket', ['at most', 1.2]),
  versus('tcp value(): rate at depth 128 ÷ plain socket', 'rate', 'depth 128', 'tcp-value', 'socket', ['at least', 0.8]),
  versus('shm on one core: p50 ÷ plain socket', 'one-core', 'p50', 'shm-value', 'socket', ['at most', 1.5]),
  ratio('shm among 1,000 idle: p50 ÷ alone', 'connections', ['shm-value', 'p50 among idle'], ['shm-value', 'p50 alone'], ['at most', 1.3]),
  absolute('shm idle: share of a core, busier end', 'idle', ['shm-value', 'client', 'server'], ['under', 1], '%'),
  absolute('shm value() at full load: timer lateness, p99', 'timers', ['shm-value', ...timerColumns], ['at most', 5000], 'µs'),
  absolute('shm struct() at full load: timer lateness, p99', 'timers', ['shm-struct', ...timerColumns], ['at most', 5000], 'µs'),
  versus('shm struct() stream ÷ grpc-js', 'streams', 'items', 'shm-struct', 'grpc', ['at least', 20]),
  versus('serveGrpc: rate of a grpc-js client ÷ a grpc-js server', 'grpc-clients', 'depth 64', 'serve-grpc', 'grpc-protobuf', ['at least', 1]),
  versus('shm channel ÷ zeromq.js over ipc://', 'channels', 'messages', 'shm-value', 'zeromq-ipc', ['at least', 3]),
  versus('shm production call: rate ÷ a bare call on a Unix socket', 'production', 'depth 128', 'shm-production', 'unix-socket', ['at least', 2]),
]

// biome-ignore format: a table, one target a line
const overloaded = ['compute', 'await'].flatMap((kind) => [
  ...[2, 5, 10].map((load) => absolute(`shm, handlers ${kind}: successes at ${load} × capacity`, 'overload', [`shm-jobs-${kind}`, `${load} ×`], ['at least', 0.85 * NOMINAL_CAPACITY], '/s')),
  absolute(`shm, handlers ${kind}: back to normal latency`, 'overload', [`shm-jobs-${kind}`, 'longest recovery'], ['under', 1e6], 'µs'),
  ...[2, 5, 10].map((load) => absolute(`Python, handlers ${kind}: successes at ${load} × capacity`, 'python-overload', [`python-jobs-${kind}`, `${load} ×`], ['at least', 0.85 * NOMINAL_CAPACITY], '/s')),
  absolute(`Python, handlers ${kind}: failures below capacity`, 'python-overload', [`python-jobs-${kind}`, 'failures below capacity'], ['at most', 0], ''),
])

// biome-ignore format: a table, one target a line
const rows = ['20 rows', '1,000 rows'].flatMap((page) => [
  versus(`shm list(struct()), ${page} ÷ Unix socket`, 'rows', page, 'rows-struct', 'unix-socket', ['at least', 6]),
  versus(`shm old and new schema, ${page} ÷ equal schemas`, 'rows', page, 'rows-evolved', 'rows-struct', ['at least', 0.8]),
  versus(`list(struct()) alone, ${page} ÷ the fastest other codec`, 'row-codecs', page, 'struct', 'best-other', ['at least', 2.5]),
])

const ofShapes = (text: string, link: string, row: string, bound: number) =>
  absolute(text, `shapes-${link}`, [row, 'usual'], ['at least', bound], '×')

// biome-ignore format: a table, one target a line
const shapes = [
  ofShapes('shm ÷ Unix socket: geometric mean of all kinds', 'shm', 'mean', 3.5),
  ofShapes('shm ÷ Unix socket: the worst kind', 'shm', 'worst', 1),
  ofShapes('tcp ÷ TCP socket: geometric mean of all kinds', 'tcp', 'mean', 2),
  ofShapes('tcp ÷ TCP socket: the worst kind', 'tcp', 'worst', 0.9),
  ofShapes('Between threads ÷ MessagePort: geometric mean of all kinds', 'threads', 'mean', 1.6),
  ofShapes('Python server on shm ÷ asyncio: geometric mean of all kinds', 'python', 'mean', 1.5),
  ofShapes('Python server on shm ÷ asyncio: the worst kind', 'python', 'worst', 0.8),
  ofShapes('Python server on shm ÷ asyncio: a small object', 'python', 'object', 1.5),
  ...['shm', 'tcp', 'threads', 'python'].map((link) => absolute(`${link}: time a byte at ten times the size, the worst kind`, `shapes-${link}`, ['worst', 'time a byte'], ['at most', 1.5], '×')),
]

const overRelease = (text: string, scenario: string, column: string, id: string) =>
  versus(`${text}, ${column} ÷ the last release`, scenario, column, id, onRelease(id), ['at least', 0.95])

const callsOverRelease = (label: string, link: string) =>
  ['depth 128', 'depth 1'].flatMap((column) => [
    overRelease(`${label} small call`, 'release-calls', column, `${link}-plain`),
    overRelease(`${label} small call with options`, 'release-calls', column, `${link}-production`),
  ])

const release = [
  ...['shm', 'tcp'].flatMap((link) => callsOverRelease(link, link)),
  ...['20 rows', '1,000 rows'].map((page) => overRelease('shm list(struct())', 'release-rows', page, 'rows-struct')),
]

const granted = (label: string, id: string) =>
  ratio(
    `${label} grant, write, revoke ÷ bare write`,
    'grants',
    [id, 'grant, write, revoke'],
    [id, 'bare write'],
    ['at least', 0.7],
  )

// biome-ignore format: a table, one target a line
const bulk = [
  versus('shm 16 MiB read ÷ memory copy', 'read-write', 'read 16 MiB', 'shm-value', 'copy', ['at least', 0.85]),
  versus('shm 16 MiB write ÷ memory copy', 'read-write', 'write 16 MiB', 'shm-value', 'copy', ['at least', 0.85]),
  granted('shm', 'shm-value'),
  ...['shm', 'tcp'].flatMap((link) => [
    absolute(`${link} 1 GiB transfer: extra memory`, 'large-transfer', [`${link}-value`, 'extra memory'], ['under', 64 * MiB], 'B'),
    absolute(`${link} 1 GiB transfer: small calls' p99`, 'large-transfer', [`${link}-value`, "calls' p99, write", "calls' p99, read"], ['under', 5000], 'µs'),
  ]),
]

// biome-ignore format: a table, one target a line
const batching = [
  ratio("Batched model on shm: calls ÷ the model's own rate", 'batching', ['model-shm', 'calls'], ['model-shm', 'model alone'], ['at least', 0.8]),
  versus('Batched model on shm: calls ÷ gRPC with a batcher', 'batching', 'calls', 'model-shm', 'model-grpc', ['at least', 3]),
  ratio('Batched model on shm: lone call ÷ unbatched', 'batching', ['model-shm', 'lone'], ['model-shm', 'lone, unbatched'], ['at most', 1.2]),
  ...[['Node.js', 'shm-jobs-batch'] as const, ['Python', 'python-jobs-batch'] as const].flatMap(([language, id]) => [2, 10].map((load) =>
    absolute(`shm, batched in ${language}: successes at ${load} × capacity`, 'batching-overload', [id, `${load} ×`], ['at least', 0.85 * NOMINAL_CAPACITY], '/s'))),
]

const overGrpcio = (text: string, column: string, bound: Bound) =>
  versus(`Python server on shm: ${text} ÷ gRPC`, 'python', column, 'python-shm', 'python-grpc', bound)

const python = [
  overGrpcio('p50', 'p50', ['at most', 1 / 8]),
  overGrpcio('rate at depth 128', 'depth 128', ['at least', 8]),
  overGrpcio('4 MiB Float32Array argument', '4 MiB', ['at least', 4]),
]

// biome-ignore format: a table, one target a line
const pythonMemory = [
  ratio('Python server on shm, move: round trip at 16 MiB ÷ at 64 KiB', 'python', ['python-shm', 'move 16 MiB'], ['python-shm', 'move 64 KiB'], ['at most', 2]),
  versus('Python on shm: 1 MiB read ÷ copy from shared_memory', 'python-memory', '1 MiB', 'python-shm', 'python-copy', ['at least', 0.7]),
  versus('Python on shm: 64 pages of 64 KiB ÷ copies from shared_memory', 'python-memory', '64 pages', 'python-shm', 'python-copy', ['at least', 0.6]),
  versus('Python on shm: 200 MiB of tensors to three processes ÷ grpcio', 'python-memory', 'weights', 'python-shm', 'python-grpc', ['at least', 5]),
]

// biome-ignore format: a table, one target a line
const tensors = [
  ...['64 KiB', '1 MiB', '16 MiB'].flatMap((size) => [
    ...ways.map(([way, name]) => versus(`shm ${size} ${name} ÷ allocate and copy`, 'tensors', size, `shm-${way}`, 'allocate', ['at least', 0.6])),
    ...ways.map(([way, name]) => versus(`tcp ${size} ${name} ÷ plain socket`, 'tensors', size, `tcp-${way}`, 'socket', ['at least', 1])),
    versus(`shm ${size} span ÷ array`, 'tensors', size, 'shm-span', 'shm-upload', ['at least', 1]),
  ]),
  ...ways.map(([way, name]) => ratio(`shm 1 MiB ${name} with 250 MB of heap ÷ with none`, 'tensors-heap', [`shm-${way}`, 'full heap'], [`shm-${way}`, 'empty heap'], ['at least', 0.6])),
  ratio('shm move: round trip at 16 MiB ÷ at 64 KiB', 'tensor-delays', ['shm-spans', 'move 16 MiB'], ['shm-spans', 'move 64 KiB'], ['at most', 1.5]),
  ratio('shm 1,000 pages: rate of a list ÷ of one read', 'tensor-delays', ['shm-spans', 'one read'], ['shm-spans', 'list of pages'], ['at least', 0.5]),
  ...['shm', 'tcp'].map((link) => absolute(`${link} beside 16 MiB arguments: small calls' p99`, 'tensor-delays', [`${link}-spans`, "calls' p99 beside"], ['under', 1000], 'µs')),
]

// biome-ignore format: a table, one target a line
const softRoce = [
  ...ways.map(([way, name]) => versus(`Soft-RoCE 64 KiB ${name} ÷ write`, 'tensors', '64 KiB', `rdma-${way}`, 'rdma-write', ['at least', 0.5])),
  ...ways.map(([way, name]) => versus(`Soft-RoCE 1 MiB ${name} ÷ write`, 'tensors', '1 MiB', `rdma-${way}`, 'rdma-write', ['at least', 0.7])),
  versus('Soft-RoCE 1 MiB span ÷ write', 'tensors', '1 MiB', 'rdma-span', 'rdma-write', ['at least', 0.85]),
  versus('Soft-RoCE p50 ÷ round trip of ib_send_lat', 'verbs', 'p50 round trip', 'rdma-value', 'perftest', ['at most', 3]),
  versus('Soft-RoCE rate at depth 128 ÷ ib_send_bw', 'verbs', 'depth 128', 'rdma-value', 'perftest', ['at least', 2]),
  absolute('Soft-RoCE SENDs a lone call', 'verbs', ['rdma-value', 'SENDs a lone call'], ['at most', 2.1], ''),
  absolute('Soft-RoCE SENDs a call at depth 128', 'verbs', ['rdma-value', 'SENDs a call at 128'], ['at most', 0.25], ''),
  versus('Soft-RoCE 1 MiB read ÷ ib_read_bw', 'verbs', 'read', 'rdma-value', 'perftest', ['at least', 0.9]),
  versus('Soft-RoCE 1 MiB write ÷ ib_write_bw', 'verbs', 'write', 'rdma-value', 'perftest', ['at least', 0.9]),
  ...['read', 'write'].map((way) => versus(`Soft-RoCE 1 MiB ${way} from Python ÷ from Node.js`, 'python-transfers', way, 'python-rdma', 'rdma-value', ['at least', 0.8])),
  granted('Soft-RoCE', 'rdma-value'),
  ...callsOverRelease('Soft-RoCE', 'rdma'),
  ratio('Soft-RoCE p50 over perftest ÷ p50 on shm', 'verbs', ['rdma-value', 'over perftest'], ['shm-beside-rdma', 'p50 round trip'], ['at most', 1.5]),
  versus('Soft-RoCE 1 MiB read without windows ÷ with', 'verbs', 'read', 'rdma-no-windows', 'rdma-value', ['at least', 0.9]),
  ratio('Soft-RoCE rate on 200 connections ÷ on 8', 'verbs-connections', ['rdma-value', '200 busy'], ['rdma-value', '8 busy'], ['at least', 0.9]),
  absolute('Soft-RoCE pinned memory a connection', 'verbs-connections', ['rdma-value', 'pinned a connection'], ['at most', 48 * KiB], 'B'),
  absolute('Soft-RoCE pinned memory a connection, no windows', 'verbs-connections', ['rdma-no-windows', 'pinned a connection'], ['at most', 48 * KiB], 'B'),
  absolute('Soft-RoCE transfer with a correct checksum', 'large-transfer', ['rdma-value', 'verified'], ['at least', 256 * MiB], 'B'),
].map((target) => ({ ...target, softRoce: true }))

// biome-ignore format: a table, one target a line
const cards = [
  ...['read', 'write', 'span'].flatMap((kind) => [
    versus(`Lab ${kind} on two equal paths ÷ on one`, 'cards', kind, 'paths-2', 'paths-1', ['at least', 1.8]),
    versus(`Lab ${kind} on four equal paths ÷ on one`, 'cards', kind, 'paths-4', 'paths-1', ['at least', 3.4]),
    versus(`Lab ${kind} on paths of 3 : 1 ÷ on one of half their sum`, 'cards', kind, 'paths-3-1', 'paths-1', ['at least', 2 * 0.85]),
  ]),
  absolute('Lab stall when a further path goes silent', 'cards', ['paths-2', 'stall'], ['under', 2e6], 'µs'),
  versus('Lab small call with two cards ÷ with one', 'cards', 'small call', 'paths-2', 'paths-1', ['at most', 1.05]),
  versus('Lab pinned memory without bulk, two cards ÷ one', 'cards', 'pinned', 'paths-2', 'paths-1', ['at most', 1.05]),
]

export const targets: readonly Target[] = [
  ...calls,
  ...rows,
  ...shapes,
  ...release,
  ...overloaded,
  ...batching,
  ...bulk,
  ...tensors,
  ...python,
  ...pythonMemory,
  ...softRoce,
  ...cards,
]
