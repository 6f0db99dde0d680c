import { BURST_ITEMS } from '../load/workloads.js'
import type { Pair } from '../processes/pair.js'
import type { Stage } from '../stage.js'
import { perSecond } from '../statistics.js'
import { figures, type Scenario } from './scenario.js'

export const streams: Scenario = {
  name: 'streams',
  title: 'A server stream of small items',
  async run(stage) {
    const pairs = await stage.pairs(['rdma-struct', 'shm-struct', 'shm-value', 'tcp-value', 'grpc'], 'data')
    return (await compareBursts(stage, pairs, 'stream')).flatMap(({ subject, items }) =>
      figures(subject, '/s', { items }),
    )
  },
}

export async function compareBursts(stage: Stage, pairs: Pair[], kind: 'stream' | 'feed') {
  const trials = pairs.map((pair) => ({ pair, work: { kind }, loop: { kind: 'closed' } }) as const)
  const results = await stage.compare(trials, 210)
  return results.map((result) => ({ subject: result.pair.subject, items: perSecond(result) * BURST_ITEMS }))
}
