import { type Subject, withoutCodec } from '../contenders/catalogue.js'
import { perftest } from '../limits/perftest.js'
import { isInstalled } from '../limits/tool.js'
import type { Pair } from '../processes/pair.js'
import type { Stage } from '../stage.js'
import { percentilesUs, perSecond } from '../statistics.js'
import { type Figure, figures, MiB, type Scenario } from './scenario.js'

const limit: Subject = { id: 'perftest', name: 'perftest', link: 'rdma' }
const FEW = 8
const MANY = 200

const obstacle: Scenario['obstacle'] = ({ links }) => (links.includes('rdma') ? undefined : 'there is no RDMA link')

export const verbs: Scenario = {
  name: 'verbs',
  title: 'RDMA beside perftest: 64-byte bytes() calls, and 1 MiB read and write',
  obstacle,
  emulated: true,
  async run(stage) {
    const { device, remote } = stage.setting
    const tool = device && !remote && isInstalled('ib_send_lat') ? perftest(device) : undefined
    const callers = await stage.pairs(remote ? ['rdma-value'] : ['rdma-value', 'shm-beside-rdma'])
    const movers = await stage.pairs(['rdma-value', 'rdma-no-windows'], 'data')
    return [...(await calls(stage, callers, tool)), ...(await transfers(stage, movers, tool))]
  },
}

export const verbsConnections: Scenario = {
  name: 'verbs-connections',
  title: `Calls a second with one in flight on each RDMA connection, and what a server with ${MANY} pins for each`,
  obstacle,
  emulated: true,
  async run(stage) {
    const all: Figure[] = []
    for (const pair of await stage.pairs(['rdma-value', 'rdma-no-windows'])) all.push(...(await crowd(stage, pair)))
    return all
  },
}

type Perftest = ReturnType<typeof perftest> | undefined

/** Each of perftest's figures is taken straight after the one that it is compared with. */
async function calls(stage: Stage, pairs: Pair[], tool: Perftest): Promise<Figure[]> {
  const work = { kind: 'echoBytes' } as const
  const all: Figure[] = []
  // V8 has dropped its compiled code while the pairs were idle, and an emulated CPU takes seconds to compile it again.
  for (const pair of pairs) pair.warmed.clear()
  const lone = await stage.compare(
    pairs.map((pair) => ({ pair, work, loop: { kind: 'closed' } }) as const),
    150,
  )
  const deviceUs = lone.length > 0 ? await tool?.roundTripUs() : undefined
  for (const { pair, latenciesMs, sends, operations } of lone) {
    const subject = withoutCodec(pair.subject)
    const { p50 } = percentilesUs(latenciesMs)
    all.push(...figures(subject, 'µs', { 'p50 round trip': p50 }))
    if (subject.link !== 'rdma') continue
    all.push(
      ...figures(subject, 'µs', {
        'over perftest': p50 === undefined || deviceUs === undefined ? undefined : p50 - deviceUs,
      }),
      ...figures(subject, '', { 'SENDs a lone call': sends / operations }),
    )
  }
  all.push(...figures(limit, 'µs', { 'p50 round trip': deviceUs }))

  const deep = pairs
    .filter(({ subject }) => subject.link === 'rdma')
    .map((pair) => ({ pair, work, loop: { kind: 'pipelined', depth: 128 } }) as const)
  for (const result of await stage.compare(deep, 150)) {
    const subject = withoutCodec(result.pair.subject)
    all.push(
      ...figures(subject, '/s', { 'depth 128': perSecond(result) }),
      ...figures(limit, '/s', { 'depth 128': await tool?.messagesPerSecond() }),
      ...figures(subject, '', { 'SENDs a call at 128': result.sends / result.operations }),
    )
  }
  return all
}

async function transfers(stage: Stage, pairs: Pair[], tool: Perftest): Promise<Figure[]> {
  const all: Figure[] = []
  for (const kind of pairs.length > 0 ? (['read', 'write'] as const) : []) {
    const trials = pairs.map(
      (pair) => ({ pair, work: { kind, bytes: MiB }, loop: { kind: 'pipelined', depth: 4 } }) as const,
    )
    for (const result of await stage.compare(trials, 120)) {
      all.push(...figures(withoutCodec(result.pair.subject), 'B/s', { [kind]: perSecond(result) * MiB }))
    }
    all.push(...figures(limit, 'B/s', { [kind]: await tool?.bytesPerSecond(kind) }))
  }
  return all
}

async function crowd(stage: Stage, pair: Pair): Promise<Figure[]> {
  const rateOf = async (count: number, ms: number): Promise<number> => {
    await pair.setConnections(count)
    const [result] = await stage.compare([{ pair, work: { kind: 'echo' }, loop: { kind: 'everyConnection' } }], ms)
    return result === undefined ? Number.NaN : perSecond(result)
  }
  // Few both before and after, so that a drift in the machine's speed cancels out.
  const before = await rateOf(FEW, 60)
  const many = await rateOf(MANY, 150)
  const { pinnedBytes } = await pair.server.footprint()
  const after = await rateOf(FEW, 60)
  await pair.setConnections(1)
  const subject = withoutCodec(pair.subject)
  return [
    ...figures(subject, '/s', { [`${FEW} busy`]: (before + after) / 2, [`${MANY} busy`]: many }),
    ...figures(subject, 'B', { 'pinned a connection': pinnedBytes / MANY }),
  ]
}
