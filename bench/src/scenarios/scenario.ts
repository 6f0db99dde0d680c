import type { Subject } from '../contenders/catalogue.js'
import type { Setting } from '../setting.js'
import type { Stage } from '../stage.js'
import { percentilesUs } from '../statistics.js'

export const KiB = 2 ** 10
export const MiB = 2 ** 20

export type Unit = 'µs' | '/s' | 'B/s' | 'B' | '%' | '×' | ''

/** One cell of a scenario's table, from one run. */
export interface Figure {
  readonly subject: Subject
  readonly column: string
  readonly value: number
  readonly unit: Unit
}

export interface Scenario {
  readonly name: string
  readonly title: string
  /** Why it cannot run in this setting. */
  obstacle?(setting: Setting): string | undefined
  /** It is among those that run by default on an emulated CPU. */
  readonly emulated?: true
  /** It is too slow to repeat, so it is in the last run alone unless `--only` names it. */
  readonly once?: true
  run(stage: Stage): Promise<Figure[]>
}

/** Leaves out the columns that have no value. */
export function figures(subject: Subject, unit: Unit, columns: Record<string, number | undefined>): Figure[] {
  return Object.entries(columns).flatMap(([column, value]) =>
    value === undefined ? [] : { subject, column, value, unit },
  )
}

export function latencyFigures(subject: Subject, latenciesMs: Iterable<number>, suffix = ''): Figure[] {
  const { p50, p99, p999 } = percentilesUs(latenciesMs)
  return figures(subject, 'µs', { [`p50${suffix}`]: p50, [`p99${suffix}`]: p99, [`p99.9${suffix}`]: p999 })
}

export function sizeName(bytes: number): string {
  if (bytes >= MiB) return `${bytes / MiB} MiB`
  return bytes >= KiB ? `${bytes / KiB} KiB` : `${bytes} B`
}
