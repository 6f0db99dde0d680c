import { setTimeout as sleep } from 'node:timers/promises'

export type JobKind = 'compute' | 'await' | 'batch'

/** All kinds allow about this many jobs a second, which leaves grpc-js the CPU to offer ten times as many. */
export const NOMINAL_CAPACITY = 250
const COMPUTE_MS = 1000 / NOMINAL_CAPACITY
const SLOTS = 4
export const JOBS_IN_BATCH = 4
const TIMEOUT_MS = 100
const MAX_RECOVERY_MS = 3000

/** Resolves to whether the job succeeded. */
export type SendJob = (kind: JobKind, timeoutMs: number) => Promise<boolean>

/** What a server does for a job. It skips one that `isWanted` no more when its turn comes, as a careful handler would. */
export function createWorker(): (kind: JobKind, isWanted: () => boolean) => Promise<void> | undefined {
  const waiting: (() => void)[] = []
  let freeSlots = SLOTS

  async function holdSlot(isWanted: () => boolean): Promise<void> {
    if (freeSlots > 0) freeSlots--
    else await new Promise<void>((resolve) => waiting.push(resolve))
    if (isWanted()) await sleep(SLOTS * COMPUTE_MS)
    const next = waiting.shift()
    if (next === undefined) freeSlots++
    else next()
  }

  return (kind, isWanted) => {
    if (kind === 'await') return holdSlot(isWanted)
    if (isWanted()) compute(COMPUTE_MS)
    return undefined
  }
}

/** A batch takes as long when it is not full. */
export function computeBatch<Job>(jobs: Job[]): Job[] {
  compute(JOBS_IN_BATCH * COMPUTE_MS)
  return jobs
}

function compute(ms: number): void {
  for (const end = performance.now() + ms; performance.now() < end; );
}

export interface OfferOutcome {
  readonly successesPerSecond: number
  readonly failures: number
  /** From the last job of the load until one takes no more than twice as long as a job on an idle server. It gives up after 3 s. */
  readonly recoveryMs: number
}

/** Sends jobs on a fixed schedule, whatever becomes of them. */
export async function offerJobs(send: SendJob, kind: JobKind, perSecond: number, ms: number): Promise<OfferOutcome> {
  const jobs: Promise<boolean>[] = []
  const start = performance.now()
  for (let elapsedMs = 0; elapsedMs < ms; elapsedMs = performance.now() - start) {
    while (jobs.length < (elapsedMs * perSecond) / 1000) jobs.push(send(kind, TIMEOUT_MS))
    await sleep(1)
  }
  const end = performance.now()
  const normalMs = 2 * (kind === 'compute' ? COMPUTE_MS : SLOTS * COMPUTE_MS)
  while (performance.now() - end < MAX_RECOVERY_MS) {
    const sentAt = performance.now()
    if ((await send(kind, TIMEOUT_MS)) && performance.now() - sentAt <= normalMs) break
    await sleep(5)
  }
  const recoveryMs = performance.now() - end
  const successes = (await Promise.all(jobs)).filter(Boolean).length
  // The server can go on working for the last jobs until their deadline.
  const successesPerSecond = (1000 * successes) / (ms + Math.min(recoveryMs, TIMEOUT_MS))
  return { successesPerSecond, failures: jobs.length - successes, recoveryMs }
}
