import { everyRpc } from '../contenders/catalogue.js'
import { perSecond } from '../statistics.js'
import { type Figure, figures, type Scenario } from './scenario.js'

const MS_BY_DEPTH = new Map([
  [1, 90],
  [16, 90],
  [128, 360],
])

/** The pairs have been idle since the last run. A scheduler may then keep both ends on one core for a tenth of a second. */
const WAKING_MS = 250

export const rate: Scenario = {
  name: 'rate',
  title: 'Calls a second by calls in flight, and CPU time a call at both ends together',
  async run(stage) {
    const pairs = await stage.pairs(everyRpc)
    const rates: Figure[] = []
    const costs: Figure[] = []
    for (const [depth, ms] of MS_BY_DEPTH) {
      const trials = pairs.map(
        (pair) => ({ pair, work: { kind: 'echo' }, loop: { kind: 'pipelined', depth } }) as const,
      )
      if (depth === 1) for (const trial of trials) await stage.warmUp(trial, WAKING_MS)
      for (const result of await stage.compare(trials, ms)) {
        const { subject } = result.pair
        rates.push(...figures(subject, '/s', { [`depth ${depth}`]: perSecond(result) }))
        costs.push(...figures(subject, 'µs', { [`CPU at ${depth}`]: result.cpuUs / result.operations }))
      }
    }
    return [...rates, ...costs]
  },
}
