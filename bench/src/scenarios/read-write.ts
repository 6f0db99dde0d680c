import { everyValue, type Subject, withoutCodec } from '../contenders/catalogue.js'
import type { Trial } from '../stage.js'
import { perSecond } from '../statistics.js'
import { type Figure, figures, KiB, MiB, type Scenario, sizeName } from './scenario.js'

const MS_BY_SIZE = new Map([
  [4 * KiB, 45],
  [MiB, 45],
  [16 * MiB, 150],
])
const memoryCopy: Subject = { id: 'copy', name: 'memory copy', link: 'none' }
const loop = { kind: 'pipelined', depth: 1 } as const

export const readWrite: Scenario = {
  name: 'read-write',
  title: 'One-sided read and write, one at a time',
  async run(stage) {
    const pairs = await stage.pairs(everyValue, 'data')
    const all: Figure[] = []
    for (const [bytes, ms] of MS_BY_SIZE) {
      const trials: Trial[] = [
        ...pairs.flatMap((pair) => (['read', 'write'] as const).map((kind) => ({ pair, work: { kind, bytes }, loop }))),
        ...pairs.slice(0, 1).map((pair) => ({ pair, work: { kind: 'copy', bytes }, loop }) as const),
      ]
      for (const result of await stage.compare(trials, ms)) {
        const isCopy = result.work.kind === 'copy'
        const subject = isCopy ? memoryCopy : withoutCodec(result.pair.subject)
        for (const direction of isCopy ? ['read', 'write'] : [result.work.kind]) {
          all.push(...figures(subject, 'B/s', { [`${direction} ${sizeName(bytes)}`]: perSecond(result) * bytes }))
        }
      }
    }
    return all
  },
}
