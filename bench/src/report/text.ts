import { formatQuantity } from './quantity.js'
import type { Report } from './report.js'
import type { Verdict } from './verdicts.js'

export type Style = 'plain' | 'markdown'

interface Grid {
  readonly title: string
  /** The first row is the heading. */
  readonly rows: readonly (readonly string[])[]
  /** Columns from this one on are aligned to the right. */
  readonly firstFigure: number
}

export function formatReport(report: Report, style: Style): string {
  const { setting, runs, tables, targets, skipped, failures } = report
  const grids: Grid[] = tables.map(({ title, columns, rows }) => ({
    title,
    firstFigure: 2,
    rows: [
      ['', 'link', ...columns],
      ...rows.map(({ name, link, cells }) => [
        name,
        setting.linkNames[link],
        ...columns.map((column) => (cells[column] ? formatQuantity(cells[column].median, cells[column].unit) : '–')),
      ]),
    ],
  }))
  if (targets.length > 0)
    grids.push({
      title: 'Targets',
      firstFigure: 1,
      rows: [['', 'target', 'measured', 'range', 'holds'], ...targets.map(verdictRow)],
    })
  return `${[
    `${setting.machine}.\n${runs === 1 ? 'One run' : `Medians of ${runs} runs`}. Reading the clock takes ${setting.clockCostNs} ns.`,
    ...(setting.emulated ? ['The CPU is emulated: these times say nothing about a card, only about the ratios.'] : []),
    ...grids.map(style === 'markdown' ? markdownGrid : plainGrid),
    ...skipped.map(({ scenario, reason }) => `Skipped ${scenario}: ${reason}.`),
    ...failures.map(({ scenario, run, reason }) => `FAILED ${scenario} in run ${run}: ${reason}`),
  ].join('\n\n')}\n`
}

function verdictRow({ text, relation, bound, over, unit = '', runs, measured, holds }: Verdict): string[] {
  const show = (value: number) => {
    if (!over) return formatQuantity(value, unit)
    // A bound such as 1/25 is easier to judge against 1/27 than against 0.037.
    return bound < 0.5 && value < 1 ? `1/${formatQuantity(1 / value, '')}` : `${formatQuantity(value, '')} ×`
  }
  const range = runs.length > 1 ? `${show(Math.min(...runs))} to ${show(Math.max(...runs))}` : '–'
  const outcome = measured === null ? ['–', '–', 'not run'] : [show(measured), range, holds ? 'yes' : 'NO']
  return [text, `${relation} ${show(bound)}`, ...outcome]
}

function plainGrid({ title, rows, firstFigure }: Grid): string {
  const width = (column: number) => Math.max(...rows.map((row) => row[column]?.length ?? 0))
  const pad = (cell: string, column: number) =>
    column < firstFigure ? cell.padEnd(width(column)) : cell.padStart(width(column))
  return [title, ...rows.map((row) => `  ${row.map(pad).join('  ')}`)].join('\n')
}

function markdownGrid({ title, rows, firstFigure }: Grid): string {
  return `### ${title}\n\n${markdownTable(rows, firstFigure)}`
}

export function markdownTable([heading = [], ...rows]: Grid['rows'], firstFigure: number): string {
  const rule = heading.map((_, column) => (column < firstFigure ? '---' : '---:'))
  return [heading, rule, ...rows].map((row) => `| ${row.join(' | ')} |`).join('\n')
}
