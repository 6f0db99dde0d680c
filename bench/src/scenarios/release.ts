import { onRelease } from '../contenders/catalogue.js'
import type { Work } from '../load/workloads.js'
import type { Stage } from '../stage.js'
import { perSecond } from '../statistics.js'
import { type Figure, figures, type Scenario } from './scenario.js'

type Columns = Record<string, { work: Work; depth: number }>

const CALLS: Columns = {
  'depth 128': { work: { kind: 'echo' }, depth: 128 },
  'depth 1': { work: { kind: 'echo' }, depth: 1 },
}
const PAGES: Columns = {
  '20 rows': { work: { kind: 'page', rows: 20 }, depth: 8 },
  '1,000 rows': { work: { kind: 'page', rows: 1000 }, depth: 8 },
}

function besideRelease(name: string, title: string, ids: string[], columns: Columns): Scenario {
  async function compare(stage: Stage, id: string): Promise<Figure[]> {
    return stage.withOwnPairs([id, onRelease(id)], async (pairs) => {
      const all: Figure[] = []
      for (const [column, { work, depth }] of Object.entries(columns)) {
        const trials = pairs.map((pair) => ({ pair, work, loop: { kind: 'pipelined', depth } }) as const)
        for (const result of await stage.compare(trials, 450)) {
          all.push(...figures(result.pair.subject, '/s', { [column]: perSecond(result) }))
        }
      }
      return all
    })
  }

  return {
    name,
    title,
    obstacle: ({ remote }) => {
      if (remote) return 'both ends must be on one host'
      return process.env.RDMA_RPC_RELEASE ? undefined : 'the last release is not built, as `npm run bench` does it'
    },
    async run(stage) {
      const all: Figure[] = []
      for (const id of ids) all.push(...(await compare(stage, id)))
      return all
    },
  }
}

export const releaseCalls = besideRelease(
  'release-calls',
  'Small calls a second, beside the last release',
  ['rdma', 'shm', 'tcp'].flatMap((link) => [`${link}-plain`, `${link}-production`]),
  CALLS,
)

export const releaseRows = besideRelease(
  'release-rows',
  'Pages of rows echoed a second, beside the last release',
  ['rows-struct'],
  PAGES,
)
