import { everyValue } from '../contenders/catalogue.js'
import type { Pair } from '../processes/pair.js'
import type { Stage } from '../stage.js'
import { percentilesUs, perSecond } from '../statistics.js'
import { loneCalls } from './latency.js'
import { type Figure, figures, type Scenario } from './scenario.js'

const CROWD = 1000

export const connections: Scenario = {
  name: 'connections',
  title: 'Calls a second over many connections, one busy among 1,000 idle, and resident memory a connection',
  // New processes, since a heap that has already grown would hide what the connections take.
  run: (stage) => stage.withOwnPairs([...everyValue, 'socket'], (pairs) => crowd(stage, pairs)),
}

async function crowd(stage: Stage, pairs: Pair[]): Promise<Figure[]> {
  const all: Figure[] = []
  const latencies = async (ms: number) => (await stage.compare(pairs.map(loneCalls), ms)).map((r) => r.latenciesMs)
  const resident = (pair: Pair) => pair.both(async (end) => (await end.footprint()).residentBytes)
  const connect = async (count: number) => {
    for (const pair of pairs) await pair.setConnections(count)
  }

  const aloneBefore = await latencies(90)
  const residentBefore = await Promise.all(pairs.map(resident))
  await connect(1 + CROWD)
  const residentAfter = await Promise.all(pairs.map(resident))
  const crowded = await latencies(180)

  for (const count of [CROWD, 100, 10, 1]) {
    await connect(count)
    const trials = pairs.map((pair) => ({ pair, work: { kind: 'echo' }, loop: { kind: 'everyConnection' } }) as const)
    const results = await stage.compare(trials, 75)
    all.unshift(...results.flatMap((r) => figures(r.pair.subject, '/s', { [`${count} busy`]: perSecond(r) })))
  }
  // Alone both before and after, so that a drift in the machine's speed cancels out.
  const aloneAfter = await latencies(90)

  for (const [index, { subject }] of pairs.entries()) {
    const p50 = (...sets: Float64Array[][]) => percentilesUs(sets.flatMap((set) => Array.from(set[index] ?? []))).p50
    const gain = (end: 0 | 1) => ((residentAfter[index]?.[end] ?? 0) - (residentBefore[index]?.[end] ?? 0)) / CROWD
    all.push(
      ...figures(subject, 'µs', { 'p50 alone': p50(aloneBefore, aloneAfter), 'p50 among idle': p50(crowded) }),
      ...figures(subject, 'B', { 'client memory': gain(0), 'server memory': gain(1) }),
    )
  }
  return all
}
