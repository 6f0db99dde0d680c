import { everyPython } from '../contenders/catalogue.js'
import { percentilesUs, perSecond } from '../statistics.js'
import { compareLatency } from './latency.js'
import { figures, KiB, MiB, type Scenario, sizeName } from './scenario.js'

const ARGUMENT_BYTES = 4 * MiB
const MOVED_BYTES = [64 * KiB, 16 * MiB, 64 * MiB]

export const needsPython = () =>
  process.env.RDMA_RPC_PYTHON ? undefined : 'Python is not set up, as `npm run bench` does it'

export const python: Scenario = {
  name: 'python',
  title: 'A Node.js client and a Python server: a small call, a Float32Array as an argument, and a moved block',
  obstacle: needsPython,
  async run(stage) {
    const pairs = await stage.pairs(everyPython)
    const latencies = await compareLatency(stage, pairs)
    const calls = await stage.compare(
      pairs.map((pair) => ({ pair, work: { kind: 'echo' }, loop: { kind: 'pipelined', depth: 128 } }) as const),
      360,
    )
    const work = { kind: 'upload', bytes: ARGUMENT_BYTES } as const
    const uploads = await stage.compare(
      pairs.map((pair) => ({ pair, work, loop: { kind: 'pipelined', depth: 4 } }) as const),
      360,
    )
    const moves = await stage.compare(
      pairs
        .filter(({ subject }) => subject.link === 'shm')
        .flatMap((pair) =>
          MOVED_BYTES.map((bytes) => ({ pair, work: { kind: 'move', bytes }, loop: { kind: 'closed' } }) as const),
        ),
      90,
    )
    return [
      ...latencies.filter(({ column }) => column !== 'p99.9'),
      ...calls.flatMap((result) => figures(result.pair.subject, '/s', { 'depth 128': perSecond(result) })),
      ...uploads.flatMap((result) =>
        figures(result.pair.subject, 'B/s', { [sizeName(ARGUMENT_BYTES)]: perSecond(result) * ARGUMENT_BYTES }),
      ),
      ...moves.flatMap(({ pair, work, latenciesMs }) =>
        figures(pair.subject, 'µs', { [`move ${sizeName(work.bytes)}`]: percentilesUs(latenciesMs).p50 }),
      ),
    ]
  },
}
