import { perSecond } from '../statistics.js'
import { type Figure, figures, type Scenario } from './scenario.js'

/** Both servers take several thousand calls to be compiled. */
const WARM_UP_MS = 3000

export const grpcClients: Scenario = {
  name: 'grpc-clients',
  title: 'Calls a second from a grpc-js client, and CPU time a call at both ends together',
  once: true,
  run: (stage) =>
    stage.withOwnPairs(['serve-grpc', 'grpc-protobuf'], async (pairs) => {
      const all: Figure[] = []
      for (const depth of [64, 1]) {
        const trials = pairs.map(
          (pair) => ({ pair, work: { kind: 'echo' }, loop: { kind: 'pipelined', depth } }) as const,
        )
        if (all.length === 0) for (const trial of trials) await stage.warmUp(trial, WARM_UP_MS)
        for (const result of await stage.compare(trials, 900)) {
          const { subject } = result.pair
          all.push(...figures(subject, '/s', { [`depth ${depth}`]: perSecond(result) }))
          all.push(...figures(subject, 'µs', { [`CPU at ${depth}`]: result.cpuUs / result.operations }))
        }
      }
      return all
    }),
}
