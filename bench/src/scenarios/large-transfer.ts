import { everyValue, withoutCodec } from '../contenders/catalogue.js'
import type { Pair } from '../processes/pair.js'
import type { Stage } from '../stage.js'
import { percentilesUs, perSecond } from '../statistics.js'
import { loneCalls } from './latency.js'
import { type Figure, figures, MiB, type Scenario } from './scenario.js'

export const largeTransfer: Scenario = {
  name: 'large-transfer',
  title: 'One large write and one large read, with small calls on the same connection',
  emulated: true,
  once: true,
  async run(stage) {
    const all: Figure[] = []
    // In turn and in processes of their own, so that only one pair holds its gigabytes at a time.
    for (const id of everyValue) {
      await stage.withOwnPairs([id], async ([pair]) => pair && all.push(...(await moveBothWays(stage, pair))))
    }
    return all
  },
}

async function moveBothWays(stage: Stage, pair: Pair): Promise<Figure[]> {
  const [bytes, callsPerSecond] = stage.setting.emulated ? [256 * MiB, 10] : [1024 * MiB, 1000]
  const loop = { kind: 'beside', perSecond: callsPerSecond } as const
  const subject = withoutCodec(pair.subject)
  const all: Figure[] = []
  let extraBytes = 0
  await stage.warmUp(loneCalls(pair), 10)
  for (const kind of ['write', 'read'] as const) {
    await stage.warmCode(pair, { kind, bytes })
    // The watch begins with a full collection, whose sweeping and recompiling belong in the untimed slice.
    await pair.both((end) => end.watchMemory())
    await stage.warmUp({ pair, work: { kind, bytes: bytes / 8 }, loop }, 0)
    await pair.client.prepare({ kind, bytes })
    const result = await pair.measure(loop, 0)
    extraBytes = Math.max(extraBytes, ...(await pair.both((end) => end.endWatch())).flat())
    await pair.client.verify()
    all.push(
      ...figures(subject, 'B/s', { [kind]: perSecond(result) * bytes }),
      ...figures(subject, 'µs', { [`calls' p99, ${kind}`]: percentilesUs(result.latenciesMs).p99 }),
    )
  }
  return [...all, ...figures(subject, 'B', { 'extra memory': extraBytes, verified: bytes })]
}
