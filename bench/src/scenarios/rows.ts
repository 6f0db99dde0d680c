import { type PageWork, page } from '../load/pages.js'
import { perSecond } from '../statistics.js'
import { type Figure, figures, type Scenario } from './scenario.js'

const PAGES: Record<string, PageWork> = {
  '20 rows': { kind: 'page', rows: 20 },
  '1,000 rows': { kind: 'page', rows: 1000 },
}
const DATED_PAGE: PageWork = { kind: 'page', rows: 20, isDated: true }
const loop = { kind: 'pipelined', depth: 8 } as const

export const rows: Scenario = {
  name: 'rows',
  title: 'Pages of rows echoed a second, 8 in flight',
  async run(stage) {
    const pairs = await stage.pairs(['rows-struct', 'rows-evolved', 'rows-value', 'unix-socket'], 'data')
    const schemaless = pairs.filter(({ subject }) => subject.id === 'rows-value' || subject.id === 'unix-socket')
    const all: Figure[] = []
    for (const [column, work] of Object.entries({ ...PAGES, '20 with dates': DATED_PAGE })) {
      const trials = (work.isDated ? schemaless : pairs).map((pair) => ({ pair, work, loop }))
      for (const result of await stage.compare(trials, 360)) {
        all.push(...figures(result.pair.subject, '/s', { [column]: perSecond(result) }))
      }
    }
    return all
  },
}

const CODEC_ROUNDS = 8

export const rowCodecs: Scenario = {
  name: 'row-codecs',
  title: 'Pages of rows encoded and decoded a second, in one process',
  async run(stage) {
    const { ourRowCodec, otherRowCodecs } = await import('../contenders/row-codecs.js')
    const all: Figure[] = []
    for (const [column, work] of Object.entries(PAGES)) {
      const sent = page(work)
      const turns = [ourRowCodec, ...otherRowCodecs].map((codec) => ({ codec, operations: 0, elapsedMs: 0 }))
      for (const { codec } of turns) {
        if (
          JSON.stringify(codec.roundTrip(sent).map(({ name }) => name)) !== JSON.stringify(sent.map(({ name }) => name))
        ) {
          throw new Error(`${codec.name} changed the rows.`)
        }
        repeat(() => codec.roundTrip(sent), stage.ms(200))
      }
      // The codecs take turns, so that a change in the machine's load falls on all alike.
      for (let round = 0; round < CODEC_ROUNDS; round++) {
        for (const turn of turns) {
          const { operations, elapsedMs } = repeat(() => turn.codec.roundTrip(sent), stage.ms(30))
          turn.operations += operations
          turn.elapsedMs += elapsedMs
        }
      }
      const rates = turns.map(({ codec, operations, elapsedMs }) => ({ codec, rate: (1000 * operations) / elapsedMs }))
      const best = {
        codec: { id: 'best-other', name: 'the fastest other' },
        rate: Math.max(...rates.slice(1).map(({ rate }) => rate)),
      }
      for (const { codec, rate } of [...rates, best]) {
        all.push(...figures({ id: codec.id, name: codec.name, link: 'none' }, '/s', { [column]: rate }))
      }
    }
    return all
  },
}

function repeat(run: () => unknown, ms: number): { operations: number; elapsedMs: number } {
  const start = performance.now()
  for (let operations = 1; ; operations++) {
    run()
    const elapsedMs = performance.now() - start
    if (elapsedMs >= ms) return { operations, elapsedMs }
  }
}
