import type { Pair } from '../processes/pair.js'
import { percentilesUs, perSecond } from '../statistics.js'
import { needsPython } from './python.js'
import { type Figure, figures, type Scenario } from './scenario.js'

const BATCH_SIZE = 32
const pipelined = { kind: 'pipelined', depth: 128 } as const

export const batching: Scenario = {
  name: 'batching',
  title: 'A Node.js client and a numpy model in Python, with 128 calls in flight and with one',
  obstacle: needsPython,
  run: (stage) =>
    stage.withOwnPairs(['model-shm', 'model-tcp', 'model-grpc'], async (pairs) => {
      const all: Figure[] = []
      const ownRate = (pair: Pair) => pair.client.ownModelRate(stage.ms(300))
      const work = (isBatched: boolean) => ({ kind: 'infer', isBatched }) as const
      for (const pair of pairs) {
        await pair.client.prepare(work(true))
        await pair.measure(pipelined, stage.ms(600))
        const before = await ownRate(pair)
        const [busy] = await stage.compare([{ pair, work: work(true), loop: pipelined }], 900)
        const own = (before + (await ownRate(pair))) / 2
        const kinds = pair.subject.id === 'model-grpc' ? [true] : [true, false]
        const lone = await stage.compare(
          kinds.map((isBatched) => ({ pair, work: work(isBatched), loop: { kind: 'closed' } }) as const),
          300,
        )
        const [batched, unbatched] = lone.map(({ latenciesMs }) => percentilesUs(latenciesMs).p50)
        all.push(
          ...figures(pair.subject, '/s', { calls: busy && perSecond(busy), 'model alone': own }),
          ...figures(pair.subject, 'µs', {
            'a full batch': (1e6 * BATCH_SIZE) / own,
            lone: batched,
            'lone, unbatched': unbatched,
          }),
        )
      }
      return all
    }),
}
