import { type Subject, withoutCodec } from '../contenders/catalogue.js'
import { perftest } from '../limits/perftest.js'
import { isInstalled } from '../limits/tool.js'
import type { Pair } from '../processes/pair.js'
import type { Stage } from '../stage.js'
import { percentilesUs, perSecond } from '../statistics.js'
import { type Figure, figures, MiB, type Scenario } from './scenario.js'

const limit: Subject = { id: 'perftest', name: 'perftest', link: 'rdma' }
const EXTRA_CONNECTIONS = 4

export const verbs: Scenario = {
  name: 'verbs',
  title: 'RDMA beside perftest: 64-byte bytes() calls, and 1 MiB read and write',
  obstacle: ({ links }) => (links.includes('rdma') ? undefined : 'there is no RDMA link'),
  emulated: true,
  async run(stage) {
    const [pair] = await stage.pairs(['rdma-value'], 'data')
    return pair ? besidePerftest(stage, pair) : []
  },
}

/** Each of perftest's figures is taken straight after the one that it is compared with. */
async function besidePerftest(stage: Stage, pair: Pair): Promise<Figure[]> {
  const { device, remote } = stage.setting
  const tool = device && !remote && isInstalled('ib_send_lat') ? perftest(device) : undefined
  const subject = withoutCodec(pair.subject)
  const work = { kind: 'echoBytes' } as const
  const all: Figure[] = []

  for (const lone of await stage.compare([{ pair, work, loop: { kind: 'closed' } }], 210)) {
    all.push(
      ...figures(subject, 'µs', { 'p50 round trip': percentilesUs(lone.latenciesMs).p50 }),
      ...figures(limit, 'µs', { 'p50 round trip': await tool?.roundTripUs() }),
      ...figures(subject, '', { 'SENDs a lone call': lone.sends / lone.operations }),
    )
  }
  for (const deep of await stage.compare([{ pair, work, loop: { kind: 'pipelined', depth: 128 } }], 210)) {
    all.push(
      ...figures(subject, '/s', { 'depth 128': perSecond(deep) }),
      ...figures(limit, '/s', { 'depth 128': await tool?.messagesPerSecond() }),
      ...figures(subject, '', { 'SENDs a call at 128': deep.sends / deep.operations }),
    )
  }
  for (const kind of ['read', 'write'] as const) {
    const trial = { pair, work: { kind, bytes: MiB }, loop: { kind: 'pipelined', depth: 4 } } as const
    for (const result of await stage.compare([trial], 150)) {
      all.push(
        ...figures(subject, 'B/s', { [kind]: perSecond(result) * MiB }),
        ...figures(limit, 'B/s', { [kind]: await tool?.bytesPerSecond(kind) }),
      )
    }
  }
  return [...all, ...figures(subject, 'B', { 'pinned a connection': await pinnedPerConnection(pair) })]
}

/** At the end that pins more. */
async function pinnedPerConnection(pair: Pair): Promise<number> {
  const pinned = () => pair.both(async (end) => (await end.footprint()).pinnedBytes)
  const before = await pinned()
  await pair.setConnections(1 + EXTRA_CONNECTIONS)
  const after = await pinned()
  await pair.setConnections(1)
  return Math.max(after[0] - before[0], after[1] - before[1]) / EXTRA_CONNECTIONS
}
