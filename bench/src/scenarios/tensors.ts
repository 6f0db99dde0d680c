import { everySpanTaker, everyValue, type Subject } from '../contenders/catalogue.js'
import { itemsPerStream, PAGE_BYTES } from '../load/tensor-workloads.js'
import type { Measurement, Pair } from '../processes/pair.js'
import type { Trial } from '../stage.js'
import { percentilesUs, perSecond } from '../statistics.js'
import { type Figure, figures, KiB, MiB, type Scenario, sizeName } from './scenario.js'

const WAYS = { upload: 'argument', download: 'result', items: 'stream item', span: 'span', write: 'write' } as const
const allocation: Subject = { id: 'allocate', name: 'allocate and copy', link: 'none' }
const HEAP_BYTES = 250e6
const loop = { kind: 'pipelined', depth: 4 } as const
const lone = { kind: 'closed' } as const

export const tensors: Scenario = {
  name: 'tensors',
  title: 'A tensor in each way, four in flight',
  emulated: true,
  async run(stage) {
    const pairs = await stage.pairs(everyValue, 'data')
    const spanTakers = await stage.pairs(everySpanTaker, 'data')
    const others = await stage.pairs(['unix-socket', 'socket', 'grpc', 'rdma-no-windows'], 'data')
    const all: Figure[] = []
    for (const bytes of stage.setting.emulated ? [64 * KiB, MiB] : [64 * KiB, MiB, 16 * MiB]) {
      const rows = [
        ...pairs.flatMap((pair) => rowsOf(pair, ['upload', 'download', 'items'])),
        ...spanTakers.flatMap((pair) => rowsOf(pair, ['span', 'write'])),
        ...others.map((pair) => ({ pair, kind: 'upload' as const, subject: pair.subject })),
        ...pairs.slice(0, 1).map((pair) => ({ pair, kind: 'allocate' as const, subject: allocation })),
      ]
      const trials = rows.map((row) => ({ ...row, work: { kind: row.kind, bytes }, loop }))
      for (const result of await stage.compare(trials, stage.setting.emulated ? 150 : 450)) {
        all.push(...figures(result.subject, 'B/s', { [sizeName(bytes)]: bandwidthOf(result) }))
      }
    }
    return all
  },
}

export const tensorsInHeap: Scenario = {
  name: 'tensors-heap',
  title: 'An array of 1 MiB, four in flight, without and with 250 MB of live objects at each end',
  once: true,
  run: (stage) =>
    stage.withOwnPairs(['shm-value', 'shm-value'], async (pairs) => {
      await pairs[1]?.both((end) => end.holdHeap(HEAP_BYTES))
      const rows = pairs.flatMap((pair) => rowsOf(pair, ['upload', 'download', 'items']))
      const trials = rows.map((row) => ({ ...row, work: { kind: row.kind, bytes: MiB }, loop }))
      // Long enough to include the full collections that the arrays set off.
      return (await stage.compare(trials, 1200)).flatMap((result) =>
        figures(result.subject, 'B/s', {
          [result.pair === pairs[0] ? 'empty heap' : 'full heap']: bandwidthOf(result),
        }),
      )
    }),
}

function bandwidthOf(result: Measurement & { work: { kind: string; bytes: number } }): number {
  const { kind, bytes } = result.work
  return perSecond(result) * bytes * (kind === 'items' ? itemsPerStream(bytes) : 1)
}

function rowsOf(pair: Pair, kinds: (keyof typeof WAYS)[]) {
  const { link } = pair.subject
  return kinds.map((kind) => ({ pair, kind, subject: { id: `${link}-${kind}`, name: WAYS[kind], link } }))
}

export const tensorDelays: Scenario = {
  name: 'tensor-delays',
  title: 'A moved block, 1,000 scattered pages, and small calls beside 16 MiB arguments',
  async run(stage) {
    const all: Figure[] = []
    for (const pair of await stage.pairs(everySpanTaker, 'data')) {
      const { subject } = pair
      const bytes = 1000 * PAGE_BYTES
      const trials: (Trial & { column: string })[] = [
        { pair, work: { kind: 'move', bytes: 64 * KiB }, loop: lone, column: 'move 64 KiB' },
        { pair, work: { kind: 'move', bytes: 16 * MiB }, loop: lone, column: 'move 16 MiB' },
        { pair, work: { kind: 'read', bytes }, loop: lone, column: 'one read' },
        { pair, work: { kind: 'gather', bytes }, loop: lone, column: 'list of pages' },
      ]
      for (const { column, latenciesMs } of await stage.compare(trials, 90)) {
        all.push(...figures(subject, 'µs', { [column]: percentilesUs(latenciesMs).p50 }))
      }
      const probes = [0, 16 * MiB].map((besideBytes) => ({
        pair,
        work: { kind: 'echo' } as const,
        loop: { kind: 'probe', besideBytes } as const,
        column: besideBytes === 0 ? "calls' p99 alone" : "calls' p99 beside",
      }))
      for (const { column, latenciesMs } of await stage.compare(probes, 600)) {
        all.push(...figures(subject, 'µs', { [column]: percentilesUs(latenciesMs).p99 }))
      }
    }
    return all
  },
}
