import type { Setting } from '../setting.js'
import type { Table } from './results.js'
import type { Verdict } from './verdicts.js'

/** What `--json` prints. */
export interface Report {
  readonly setting: Setting
  readonly runs: number
  readonly tables: readonly Table[]
  readonly targets: readonly Verdict[]
  readonly skipped: readonly { scenario: string; reason: string }[]
  readonly failures: readonly { scenario: string; run: number; reason: string }[]
}
