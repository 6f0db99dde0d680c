import { everyRpc } from '../contenders/catalogue.js'
import { type Figure, latencyFigures, type Scenario } from './scenario.js'

const LOADS = [
  { perSecond: 1000, ms: 240, contenders: everyRpc },
  // Past its capacity a library's latency only tells how long the trial was.
  { perSecond: 10_000, ms: 150, contenders: everyRpc.filter((id) => id !== 'grpc' && id !== 'capnweb') },
]

export const openLoop: Scenario = {
  name: 'open-loop',
  title: 'Latency at a fixed rate of calls, timed from when each was due',
  once: true,
  async run(stage) {
    const all: Figure[] = []
    for (const { perSecond, ms, contenders } of LOADS) {
      const pairs = await stage.pairs(contenders)
      const trials = pairs.map((pair) => ({ pair, work: { kind: 'echo' }, loop: { kind: 'open', perSecond } }) as const)
      for (const { pair, latenciesMs } of await stage.compare(trials, ms)) {
        all.push(...latencyFigures(pair.subject, latenciesMs, ` at ${perSecond / 1000} k/s`))
      }
    }
    return all
  },
}
