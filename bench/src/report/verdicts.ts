import type { Unit } from '../scenarios/scenario.js'
import { median } from '../statistics.js'
import type { Run } from './results.js'

/** A cell of a scenario's table. With several columns it is the largest of them. */
export type Place = readonly [subject: string, ...columns: string[]]
export type Relation = 'at most' | 'under' | 'at least'

export interface Target {
  readonly text: string
  readonly scenario: string
  readonly figure: Place
  /** What the figure is divided by. Without it the bound is absolute, in `unit`. */
  readonly over?: Place
  readonly unit?: Unit
  readonly relation: Relation
  readonly bound: number
  /** It is stated for Soft-RoCE, and a card's figures do not judge it. */
  readonly softRoce?: boolean
}

export interface Verdict extends Target {
  /** The value in each run that has one. */
  readonly runs: readonly number[]
  readonly measured: number | null
  readonly holds: boolean | null
}

/** Ratios are taken within a run, and only then is the median taken. */
export function judge(target: Target, runs: readonly Run[], onSoftRoce: boolean): Verdict {
  const values = (target.softRoce && !onSoftRoce ? [] : runs)
    .map((run) => read(run, target, target.figure) / (target.over ? read(run, target, target.over) : 1))
    .filter(Number.isFinite)
  const measured = median(values) ?? null
  return { ...target, runs: values, measured, holds: measured === null ? null : meets(measured, target) }
}

/** NaN where the run lacks a column. */
function read(run: Run, { scenario }: Target, [subject, ...columns]: Place): number {
  const row = run[scenario]?.filter((figure) => figure.subject.id === subject) ?? []
  return Math.max(...columns.map((column) => row.find((figure) => figure.column === column)?.value ?? Number.NaN))
}

function meets(value: number, { relation, bound }: Target): boolean {
  if (relation === 'at least') return value >= bound
  return relation === 'under' ? value < bound : value <= bound
}
