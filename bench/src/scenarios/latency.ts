import { everyRpc } from '../contenders/catalogue.js'
import type { Pair } from '../processes/pair.js'
import type { Stage, Trial } from '../stage.js'
import { type Figure, latencyFigures, type Scenario } from './scenario.js'

export const latency: Scenario = {
  name: 'latency',
  title: 'Round trip of a small call, one at a time',
  run: async (stage) => compareLatency(stage, await stage.pairs(everyRpc)),
}

export function loneCalls(pair: Pair): Trial {
  return { pair, work: { kind: 'echo' }, loop: { kind: 'closed' } }
}

export async function compareLatency(stage: Stage, pairs: Pair[]): Promise<Figure[]> {
  const results = await stage.compare(pairs.map(loneCalls), 300)
  return results.flatMap(({ pair, latenciesMs }) => latencyFigures(pair.subject, latenciesMs))
}
