import { NOMINAL_CAPACITY } from '../load/jobs.js'
import { JOB_KINDS, OFFERED_LOADS } from '../scenarios/overload.js'
import type { Report } from './report.js'
import type { Table } from './results.js'
import { card, MARGIN, TOP, text } from './svg.js'

const [PANEL_WIDTH, PLOT_WIDTH, PLOT_HEIGHT, AXIS_WIDTH] = [365, 290, 180, 40]
const BOTTOM = TOP + 30 + PLOT_HEIGHT
const HEADINGS = { compute: 'Handlers that compute', await: 'Handlers that await a pool' }

/** One panel for each kind of handler, with the offered load on a logarithmic axis. */
export function drawOverload({ rows }: Table, { linkNames, machine }: Report['setting']): string {
  const y = (perSecond: number) => Math.round(BOTTOM - (PLOT_HEIGHT * perSecond) / NOMINAL_CAPACITY)
  const body = JOB_KINDS.flatMap((kind, panel) => {
    const left = MARGIN + AXIS_WIDTH + panel * PANEL_WIDTH
    const x = (load: number) => Math.round(left + (PLOT_WIDTH * Math.log(load / 0.5)) / Math.log(20))
    const lines = rows
      .filter(({ id }) => id.endsWith(kind))
      .flatMap(({ name, link, cells }, index) => {
        const style = name.startsWith('rdma-rpc') ? (link === 'shm' ? 'ours' : 'ours dashed') : 'other'
        const line = (points: string[]) => `<polyline class="${style}" points="${points.join(' ')}"/>`
        const curve = line(OFFERED_LOADS.map((load) => `${x(load)},${y(cells[`${load} ×`]?.median ?? 0)}`))
        const keyX = MARGIN + 240 * index
        const key = [
          line([`${keyX},${BOTTOM + 58}`, `${keyX + 28},${BOTTOM + 58}`]),
          text(keyX + 36, BOTTOM + 62, `${name.split(',')[0]}, ${linkNames[link]}`),
        ]
        return panel === 0 ? [curve, ...key] : [curve]
      })
    return [
      text(left, TOP + 12, HEADINGS[kind]),
      ...[0, NOMINAL_CAPACITY / 2, NOMINAL_CAPACITY].flatMap((rate) => [
        `<line class="grid" x1="${left}" x2="${left + PLOT_WIDTH}" y1="${y(rate)}" y2="${y(rate)}"/>`,
        text(left - AXIS_WIDTH, y(rate) + 4, `${rate}/s`, 'quiet small'),
      ]),
      ...OFFERED_LOADS.map((load) => text(x(load) - 10, BOTTOM + 18, `${load} ×`, 'quiet small')),
      text(left + 90, BOTTOM + 34, 'offered load ÷ capacity', 'quiet small'),
      ...lines,
    ]
  })
  const subtitle = `Capacity is ${NOMINAL_CAPACITY} calls a second, and each has a deadline of 100 ms; higher is better`
  return card('Successful calls a second under overload', subtitle, machine, BOTTOM + 104, body)
}
