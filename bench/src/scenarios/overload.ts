import { type JobKind, NOMINAL_CAPACITY } from '../load/jobs.js'
import type { Stage } from '../stage.js'
import { needsPython } from './python.js'
import { type Figure, figures, type Scenario } from './scenario.js'

export const OFFERED_LOADS = [0.5, 1, 2, 5, 10]
export const JOB_KINDS = ['compute', 'await'] as const

const TITLE = `Successful calls a second by offered load, for a capacity of ${NOMINAL_CAPACITY} and a deadline of 100 ms`

export const overload: Scenario = {
  name: 'overload',
  title: TITLE,
  once: true,
  run: (stage) => offerLoads(stage, ['shm-jobs', 'tcp-jobs', 'grpc'], OFFERED_LOADS),
}

export const pythonOverload: Scenario = {
  name: 'python-overload',
  title: `${TITLE}. A Python server computes on its event loop, or waits in its threads`,
  obstacle: needsPython,
  once: true,
  run: (stage) => offerLoads(stage, ['python-jobs'], [0.8, 2, 5, 10]),
}

export const batchingOverload: Scenario = {
  name: 'batching-overload',
  title: `${TITLE}. Handlers take batches, in Node.js and in Python`,
  obstacle: needsPython,
  once: true,
  run: (stage) => offerLoads(stage, ['shm-jobs', 'python-jobs'], [0.8, 2, 10], ['batch']),
}

function offerLoads(
  stage: Stage,
  ids: string[],
  loads: number[],
  kinds: readonly JobKind[] = JOB_KINDS,
): Promise<Figure[]> {
  return stage.withOwnPairs(ids, async (pairs) => {
    const all: Figure[] = []
    for (const pair of pairs) await stage.warmCode(pair, { kind: 'echo' })
    for (const kind of kinds) {
      for (const { subject, client } of pairs) {
        const row = { ...subject, id: `${subject.id}-${kind}`, name: `${subject.name}, handlers ${kind}` }
        let recoveryMs = 0
        let failures = 0
        for (const load of loads) {
          const outcome = await client.offerJobs(kind, load * NOMINAL_CAPACITY, stage.ms(load < 2 ? 800 : 2000))
          all.push(...figures(row, '/s', { [`${load} ×`]: outcome.successesPerSecond }))
          recoveryMs = Math.max(recoveryMs, outcome.recoveryMs)
          if (load < 1) failures += outcome.failures
        }
        all.push(...figures(row, 'µs', { 'longest recovery': 1000 * recoveryMs }))
        all.push(...figures(row, '', { 'failures below capacity': failures }))
      }
    }
    return all
  })
}
