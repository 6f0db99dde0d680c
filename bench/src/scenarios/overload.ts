import { type JobKind, NOMINAL_CAPACITY } from '../load/jobs.js'
import { type Figure, figures, type Scenario } from './scenario.js'

export const OFFERED_LOADS = [0.5, 1, 2, 5, 10]
export const JOB_KINDS: readonly JobKind[] = ['compute', 'await']

export const overload: Scenario = {
  name: 'overload',
  title: `Successful calls a second by offered load, for a capacity of ${NOMINAL_CAPACITY} and a deadline of 100 ms`,
  once: true,
  run: (stage) =>
    stage.withOwnPairs(['shm-jobs', 'tcp-jobs', 'grpc'], async (pairs) => {
      const all: Figure[] = []
      for (const pair of pairs) await stage.warmCode(pair, { kind: 'echo' })
      for (const kind of JOB_KINDS) {
        for (const { subject, client } of pairs) {
          const row = { ...subject, id: `${subject.id}-${kind}`, name: `${subject.name}, handlers ${kind}` }
          let recoveryMs = 0
          for (const load of OFFERED_LOADS) {
            const outcome = await client.offerJobs(kind, load * NOMINAL_CAPACITY, stage.ms(load < 2 ? 800 : 2000))
            all.push(...figures(row, '/s', { [`${load} ×`]: outcome.successesPerSecond }))
            recoveryMs = Math.max(recoveryMs, outcome.recoveryMs)
          }
          all.push(...figures(row, 'µs', { 'longest recovery': 1000 * recoveryMs }))
        }
      }
      return all
    }),
}
