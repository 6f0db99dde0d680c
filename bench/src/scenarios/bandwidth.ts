import { everyValue } from '../contenders/catalogue.js'
import type { Stage } from '../stage.js'
import { perSecond } from '../statistics.js'
import { type Figure, figures, KiB, MiB, type Scenario, sizeName } from './scenario.js'

const SIZES = [
  { bytes: 64, depth: 64, ms: 90 },
  { bytes: 4 * KiB, depth: 64, ms: 60 },
  { bytes: 64 * KiB, depth: 16, ms: 60 },
  { bytes: MiB, depth: 4, ms: 240 },
]
const LARGE_SIZES = [
  { bytes: 16 * MiB, depth: 1, ms: 60 },
  { bytes: 64 * MiB, depth: 1, ms: 60 },
]

export const bandwidth: Scenario = {
  name: 'bandwidth',
  title: 'Bandwidth of a Float32Array as an ordinary argument',
  run: (stage) => upload(stage, SIZES),
}

export const largeArguments: Scenario = {
  name: 'large-arguments',
  title: 'Bandwidth of a large Float32Array as an ordinary argument',
  once: true,
  run: (stage) => upload(stage, LARGE_SIZES),
}

async function upload(stage: Stage, sizes: typeof SIZES): Promise<Figure[]> {
  const pairs = await stage.pairs([...everyValue, 'socket', 'zeromq', 'grpc'], 'data')
  const all: Figure[] = []
  for (const { bytes, depth, ms } of sizes) {
    const trials = pairs.map(
      (pair) => ({ pair, work: { kind: 'upload', bytes }, loop: { kind: 'pipelined', depth } }) as const,
    )
    for (const result of await stage.compare(trials, ms)) {
      all.push(...figures(result.pair.subject, 'B/s', { [sizeName(bytes)]: perSecond(result) * bytes }))
    }
  }
  return all
}
