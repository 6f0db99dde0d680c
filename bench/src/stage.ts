import { setTimeout as sleep } from 'node:timers/promises'
import { findContender, onRelease } from './contenders/catalogue.js'
import type { Work } from './load/workloads.js'
import type { Loop } from './processes/client-end.js'
import { type Measurement, Pair } from './processes/pair.js'
import { spawnChild } from './processes/port.js'
import type { RemoteHost } from './processes/remote-host.js'
import type { Setting } from './setting.js'
import type { KindName, Size } from './shapes/kinds.js'

export interface Trial {
  readonly pair: Pair
  readonly work: Work
  readonly loop: Loop
  /** Replaces the usual wait for the compiler, where there are too many trials to give each that long. */
  readonly settlingMs?: readonly number[]
}

export interface StageOptions {
  readonly setting: Setting
  readonly remote: RemoteHost | undefined
  /** Multiplies every duration. */
  readonly scale: number
  /** Leaves out the contenders that are not named. */
  readonly contenders: readonly string[] | undefined
  readonly kinds: readonly KindName[]
  readonly sizes: readonly Size[]
  /** Every contender runs on the last release. */
  readonly release: boolean
}

const COMMAND_TIMEOUT_MS = 60_000
const ROUNDS = 3
const EMULATION_SLOWDOWN = 10

// The compiler counts calls, not time, so a slow library is given longer. A step ends at whichever limit comes first.
const CALLS = [
  { depth: 16, maxOperations: 20_000, ms: 5000 },
  { depth: 1, maxOperations: 3000, ms: 500 },
]
const BURSTS = [{ depth: 1, maxOperations: 20, ms: 1500 }]
const TRANSFERS = [{ depth: 1, maxOperations: 20_000, ms: 1000 }]
/** For the code that all sizes share, the compiler learns as much from a small transfer as from a large one. */
const WARM_UP_BYTES = 4096
/** It also compiles in the background, which takes this long where both ends keep a core busy. */
const SETTLING_MS = [250, 250]
/** On an emulated CPU the rate of calls climbs for about ten seconds, and the compiler keeps up only if it gets a core. */
const EMULATED_SETTLING_MS = [2500, 2500, 2500, 2500]
const EMULATED_COMPILING_MS = 1000
const FIRST_WARM_UP: Record<Work['kind'], typeof CALLS> = {
  echo: CALLS,
  echoBytes: CALLS,
  page: CALLS,
  shape: CALLS,
  upload: CALLS,
  infer: [],
  stream: BURSTS,
  feed: BURSTS,
  delegated: [{ depth: 1, maxOperations: 2, ms: 500 }],
  connect: [{ depth: 1, maxOperations: 500, ms: 1000 }],
  read: TRANSFERS,
  write: TRANSFERS,
  grantWriteRevoke: TRANSFERS,
  copy: [],
  allocate: [],
  gather: [],
  download: TRANSFERS,
  items: TRANSFERS,
  span: TRANSFERS,
  move: TRANSFERS,
}

/** Starts the processes that scenarios ask for, and takes turns between them. */
export class Stage {
  readonly setting: Setting
  readonly kinds: readonly KindName[]
  readonly sizes: readonly Size[]
  readonly #options: StageOptions
  readonly #slowdown: number
  readonly #shared = { calls: new Map<string, Pair>(), data: new Map<string, Pair>() }

  constructor(options: StageOptions) {
    this.setting = options.setting
    this.kinds = options.kinds
    this.sizes = options.sizes
    this.#options = options
    this.#slowdown = options.setting.emulated ? EMULATION_SLOWDOWN : 1
  }

  ms(nominal: number): number {
    return nominal * this.#options.scale * this.#slowdown
  }

  /**
   * The lasting pairs of those contenders that can run here. Small calls have processes to themselves, so that what
   * streams and bulk data do to the heap and the compiled code does not make later runs differ from the first.
   */
  async pairs(ids: readonly string[], purpose: 'calls' | 'data' = 'calls'): Promise<Pair[]> {
    const shared = this.#shared[purpose]
    const usable = this.#usable(ids)
    for (const pair of await this.#start(usable.filter((id) => !shared.has(id)))) shared.set(pair.subject.id, pair)
    return usable.flatMap((id) => shared.get(id) ?? [])
  }

  /** New pairs for `use` alone, both ends pinned if a core is given. */
  async withOwnPairs<T>(ids: readonly string[], use: (pairs: Pair[]) => Promise<T>, core?: number): Promise<T> {
    const pairs = await this.#start(this.#usable(ids), core)
    return use(pairs).finally(() => closeAll(pairs))
  }

  /** Prepares a trial's work, and runs it untimed. */
  async warmUp({ pair, work, loop, settlingMs = this.#settlingMs }: Trial, ms: number): Promise<void> {
    await this.warmCode(pair, work)
    await pair.client.prepare(work)
    const trial = JSON.stringify([work, loop.kind])
    const settling = pair.warmed.has(trial) || FIRST_WARM_UP[work.kind].length === 0 ? [] : settlingMs
    pair.warmed.add(trial)
    const share = Math.min(this.#options.scale, 1)
    for (const sliceMs of settling) {
      await pair.measure(loop, sliceMs * share)
      if (this.setting.emulated) await sleep(EMULATED_COMPILING_MS * share)
    }
    await pair.measure(loop, this.ms(ms))
  }

  /** Runs each kind of work in a pair until it is compiled, once. */
  async warmCode(pair: Pair, work: Work): Promise<void> {
    if (pair.warmed.has(work.kind)) return
    pair.warmed.add(work.kind)
    const steps = FIRST_WARM_UP[work.kind]
    await pair.client.prepare(steps === TRANSFERS && 'bytes' in work ? { ...work, bytes: WARM_UP_BYTES } : work)
    for (const step of steps) await pair.measure({ kind: 'pipelined', ...step }, this.ms(step.ms))
  }

  /**
   * Gives each trial `totalMs`, in slices that take turns, so that a change in the machine's load falls on all alike.
   * Each round starts one trial further on.
   */
  async compare<T extends Trial>(trials: readonly T[], totalMs: number): Promise<(T & Measurement)[]> {
    if (trials.length === 0) return []
    const sliceMs = totalMs / ROUNDS
    const sharePairs = new Set(trials.map(({ pair }) => pair)).size < trials.length
    const turns = trials.map((trial) => ({ trial, slices: [] as Measurement[] }))
    for (const trial of trials) await this.warmUp(trial, sliceMs / 2)
    for (let round = 0; round < ROUNDS; round++) {
      const first = round % turns.length
      for (const { trial, slices } of [...turns.slice(first), ...turns.slice(0, first)]) {
        if (sharePairs) await trial.pair.client.prepare(trial.work)
        slices.push(await trial.pair.measure(trial.loop, this.ms(sliceMs)))
        if (round === ROUNDS - 1) await trial.pair.client.verify()
      }
    }
    return turns.map(({ trial, slices }) => ({ ...trial, ...merge(slices) }))
  }

  /** Ends the lasting pairs. The next scenario starts new ones. */
  async clear(): Promise<void> {
    for (const shared of Object.values(this.#shared)) {
      await closeAll([...shared.values()])
      shared.clear()
    }
  }

  get #settlingMs(): number[] {
    return this.setting.emulated ? EMULATED_SETTLING_MS : SETTLING_MS
  }

  #usable(ids: readonly string[]): string[] {
    const { contenders } = this.#options
    return ids.filter((id) => {
      const { link, beside = link } = findContender(id)
      const isWanted = contenders?.some((wanted) => id === wanted || id === onRelease(wanted)) ?? true
      return this.setting.links.includes(beside) && isWanted
    })
  }

  async #start(ids: readonly string[], core?: number): Promise<Pair[]> {
    const pairs: Pair[] = []
    try {
      for (const id of ids) {
        const { name, link, isRelease = this.#options.release } = findContender(id)
        const host = (link === 'rdma' && this.setting.device?.host) || '127.0.0.1'
        const server = (await this.#options.remote?.startServer(id)) ?? spawnChild([id, host], { core, isRelease })
        const timeoutMs = COMMAND_TIMEOUT_MS * this.#slowdown + this.ms(10_000)
        pairs.push(new Pair({ id, name, link }, { server, client: spawnChild([id], { core, isRelease }) }, timeoutMs))
      }
      await Promise.all(pairs.map((pair) => pair.setConnections(1)))
      return pairs
    } catch (error) {
      await closeAll(pairs)
      throw error
    }
  }
}

async function closeAll(pairs: readonly Pair[]): Promise<void> {
  await Promise.all(pairs.map((pair) => pair.close()))
}

function merge(slices: readonly Measurement[]): Measurement {
  const sum = (read: (slice: Measurement) => number) => slices.reduce((total, slice) => total + read(slice), 0)
  return {
    operations: sum((slice) => slice.operations),
    elapsedMs: sum((slice) => slice.elapsedMs),
    cpuUs: sum((slice) => slice.cpuUs),
    sends: sum((slice) => slice.sends),
    latenciesMs: Float64Array.from(slices.flatMap((slice) => Array.from(slice.latenciesMs))),
  }
}
