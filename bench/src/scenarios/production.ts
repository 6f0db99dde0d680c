import { everyFeatureSet } from '../contenders/catalogue.js'
import { percentilesUs, perSecond } from '../statistics.js'
import { loneCalls } from './latency.js'
import { figures, type Scenario } from './scenario.js'

export const production: Scenario = {
  name: 'production',
  title: 'A call with a deadline, metadata and middleware, and each feature alone, beside the plain call',
  // New processes for the plain call too, so that every row has had the same warm-up.
  run: (stage) =>
    stage.withOwnPairs([...everyFeatureSet, 'unix-socket'], async (pairs) => {
      const pipelines = pairs.map(
        (pair) => ({ pair, work: { kind: 'echo' }, loop: { kind: 'pipelined', depth: 128 } }) as const,
      )
      const rates = await stage.compare(pipelines, 600)
      const latencies = await stage.compare(pairs.map(loneCalls), 240)
      return [
        ...rates.flatMap((result) => [
          ...figures(result.pair.subject, '/s', { 'depth 128': perSecond(result) }),
          ...figures(result.pair.subject, 'µs', { 'CPU at 128': result.cpuUs / result.operations }),
        ]),
        ...latencies.flatMap(({ pair, latenciesMs }) =>
          figures(pair.subject, 'µs', { p50: percentilesUs(latenciesMs).p50 }),
        ),
      ]
    }),
}
