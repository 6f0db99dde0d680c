import type { Contender, Session } from '../contenders/contender.js'
import { type JobKind, type OfferOutcome, offerJobs } from '../load/jobs.js'
import { besideLoop, closedLoop, openLoop, pipelinedLoop, probeLoop, type Timing } from '../load/loops.js'
import { connectAndEcho, createWorkload, echo, type Work, type Workload } from '../load/workloads.js'
import { createVitals } from './vitals.js'

export type Loop =
  | { kind: 'closed' }
  | { kind: 'pipelined'; depth: number; maxOperations?: number }
  /** One echo in flight on each connection. */
  | { kind: 'everyConnection' }
  | { kind: 'open' | 'beside'; perSecond: number }
  /** Lone calls, with a pause after each, beside four arguments of this size in flight. */
  | { kind: 'probe'; besideBytes: number }

export type ClientEnd = ReturnType<typeof createClientEnd>

/** The commands that a client process obeys. Work runs on its first connection. */
export function createClientEnd(load: () => Promise<Contender>) {
  const sessions: Session[] = []
  let serverAddress = ''
  let workload: Workload | undefined

  function first(): Session {
    if (!sessions[0]) throw new Error('The client is not connected.')
    return sessions[0]
  }

  return {
    ...createVitals(() => sessions[0]?.sends?.() ?? 0),

    async setConnections(address: string, count: number): Promise<void> {
      const contender = await load()
      serverAddress = address
      while (sessions.length < count) sessions.push(await contender.connect(address))
      await Promise.all(sessions.splice(count).map((session) => session.close()))
    },

    async prepare(work: Work): Promise<void> {
      if (work.kind === 'connect') workload = connectAndEcho(async () => (await load()).connect(serverAddress))
      else workload = await createWorkload(first(), work)
    },

    async run(loop: Loop, durationMs: number): Promise<Timing> {
      if (!workload) throw new Error('No work has been prepared.')
      switch (loop.kind) {
        case 'closed':
          return closedLoop(workload, durationMs)
        case 'pipelined':
          return pipelinedLoop(Array(loop.depth).fill(workload), durationMs, loop.maxOperations)
        case 'everyConnection':
          return pipelinedLoop(sessions.map(echo), durationMs)
        case 'open':
          return openLoop(workload, { perSecond: loop.perSecond, durationMs: () => durationMs, wake: setImmediate })
        case 'probe': {
          if (loop.besideBytes === 0) return probeLoop(workload, [], durationMs)
          const bulk = await createWorkload(first(), { kind: 'upload', bytes: loop.besideBytes })
          return probeLoop(workload, Array(4).fill(bulk), durationMs)
        }
        case 'beside':
          return besideLoop(workload, echo(first()), loop.perSecond)
      }
    },

    offerJobs(kind: JobKind, perSecond: number, durationMs: number): Promise<OfferOutcome> {
      const { job } = first()
      if (!job) throw new Error('This contender runs no jobs.')
      return offerJobs(job, kind, perSecond, durationMs)
    },

    ownModelRate(durationMs: number): Promise<number> {
      const { model } = first()
      if (!model) throw new Error('This contender serves no model.')
      return model.ownRate(durationMs / 1000)
    },

    async verify(): Promise<void> {
      if ((await workload?.verify?.()) === false) throw new Error('The data that arrived differs from what was sent.')
    },
  }
}
