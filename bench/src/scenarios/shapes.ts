import { findContender } from '../contenders/catalogue.js'
import type { Pair } from '../processes/pair.js'
import { type KindName, kinds, SCALES, type Size } from '../shapes/kinds.js'
import type { Stage } from '../stage.js'
import { geometricMean, perSecond } from '../statistics.js'
import { needsPython } from './python.js'
import { type Figure, figures, type Scenario } from './scenario.js'

const MS_BY_SIZE: Record<Size, number> = { small: 120, usual: 270, large: 180 }
const SETTLING_MS = 100

type Rates = Partial<Record<Size, { ours: number; theirs: number }>>

function shapes(name: string, comparison: string, ours: string, theirs: string): Scenario {
  return {
    name: `shapes-${name}`,
    title: `Echoes of value() ${comparison}, at three sizes, and our time for each byte at the large size ÷ the usual`,
    once: true,
    run: (stage) =>
      stage.withOwnPairs([ours, theirs], async (pairs) => {
        if (pairs.length < 2) return []
        for (const pair of pairs) await stage.warmCode(pair, { kind: 'shape', shape: 'object', size: 'usual' })
        const byKind = new Map<KindName, Rates>()
        for (const shape of stage.kinds) byKind.set(shape, await measure(stage, pairs, shape))
        return tabulate(byKind, ours)
      }),
  }
}

async function measure(stage: Stage, pairs: Pair[], shape: KindName): Promise<Rates> {
  const rates: Rates = {}
  for (const size of stage.sizes) {
    const work = { kind: 'shape', shape, size } as const
    const loop = { kind: 'pipelined', depth: kinds[shape].inFlight } as const
    const trials = pairs.map((pair) => ({ pair, work, loop, settlingMs: [SETTLING_MS] }))
    const [ours = 0, theirs = 0] = (await stage.compare(trials, MS_BY_SIZE[size])).map(perSecond)
    rates[size] = { ours, theirs }
  }
  return rates
}

function tabulate(byKind: Map<KindName, Rates>, contender: string): Figure[] {
  const { link } = findContender(contender)
  const ratios = [...byKind].map(([shape, { small, usual, large }]) => ({
    shape,
    columns: {
      small: small && small.ours / small.theirs,
      usual: usual && usual.ours / usual.theirs,
      large: large && large.ours / large.theirs,
      'time a byte': usual && large && usual.ours / large.ours / SCALES.large,
    },
  }))
  const rows = ratios.flatMap(({ shape, columns }) => {
    const subject = { id: shape, name: kinds[shape].title, link }
    const usual = byKind.get(shape)?.usual
    return [...figures(subject, '×', columns), ...figures(subject, '/s', { ours: usual?.ours, peer: usual?.theirs })]
  })
  // A summary of some of the kinds would pass for the whole.
  if (byKind.size < Object.keys(kinds).length) return rows

  function summary(column: Size | 'time a byte', reduce: (values: number[]) => number, among = ratios) {
    const values = among.flatMap(({ columns }) => columns[column] ?? [])
    return { [column]: values.length > 0 ? reduce(values) : undefined }
  }
  const bySize = (reduce: (values: number[]) => number, among = ratios) =>
    Object.assign({}, ...(Object.keys(SCALES) as Size[]).map((size) => summary(size, reduce, among)))
  // The socket peers return small Buffers as views of their message, which our rule of ownership forbids.
  const comparable = ratios.filter(({ shape }) => shape !== 'buffers')
  return [
    ...rows,
    ...figures({ id: 'mean', name: 'Geometric mean', link }, '×', bySize(geometricMean)),
    ...figures({ id: 'worst', name: 'The worst kind', link }, '×', {
      ...bySize((values) => Math.min(...values), comparable),
      ...summary('time a byte', (values) => Math.max(...values)),
    }),
  ]
}

export const everyShapes: readonly Scenario[] = [
  shapes('shm', 'on shared memory ÷ a Unix socket with msgpackr', 'shm-plain', 'unix-socket'),
  shapes('tcp', 'on TCP ÷ a TCP socket with msgpackr', 'tcp-plain', 'socket'),
  shapes('threads', 'between threads on shared memory ÷ a MessagePort', 'shm-threads', 'message-port'),
  {
    ...shapes('python', 'by a Python server on shared memory ÷ asyncio with msgpack', 'python-shm', 'python-asyncio'),
    obstacle: needsPython,
  },
]
