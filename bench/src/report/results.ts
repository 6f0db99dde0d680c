import type { Subject } from '../contenders/catalogue.js'
import type { Figure, Scenario, Unit } from '../scenarios/scenario.js'
import { median } from '../statistics.js'

/** One run's figures, by scenario name. */
export type Run = Record<string, readonly Figure[]>

export interface Cell {
  readonly median: number
  readonly unit: Unit
  readonly runs: readonly number[]
}

export interface Table {
  readonly scenario: string
  readonly title: string
  readonly columns: readonly string[]
  readonly rows: readonly (Subject & { readonly cells: Record<string, Cell> })[]
}

/** Rows and columns keep the order in which the scenario gave them. */
export function tabulate({ name, title }: Pick<Scenario, 'name' | 'title'>, runs: readonly Run[]): Table {
  const all = runs.flatMap((run) => run[name] ?? [])
  const subjects = new Map(all.map(({ subject }) => [subject.id, subject]))
  const rows = [...subjects.values()].map((subject) => {
    const cells: Record<string, Cell> = {}
    for (const { column, value, unit } of all.filter((figure) => figure.subject.id === subject.id)) {
      const values = [...(cells[column]?.runs ?? []), value]
      cells[column] = { median: median(values) ?? value, unit, runs: values }
    }
    return { ...subject, cells }
  })
  return { scenario: name, title, columns: [...new Set(all.map(({ column }) => column))], rows }
}
