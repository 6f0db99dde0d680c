import type { Setting } from '../setting.js'
import { drawOverload } from './overload-chart.js'
import { formatQuantity } from './quantity.js'
import type { Report } from './report.js'
import type { Table } from './results.js'
import { card, MARGIN, TOP, text } from './svg.js'

const [LINK_X, BAR_X, BAR_WIDTH, ROW_HEIGHT] = [160, 310, 350, 28]

/** SVG charts by file name, for the scenarios that ran. */
export function drawCharts({ tables, setting }: Pick<Report, 'tables' | 'setting'>): Map<string, string> {
  const files = new Map<string, string>()
  for (const table of tables) {
    if (table.scenario === 'latency') files.set('latency.svg', drawLatency(table, setting))
    if (table.scenario === 'overload') files.set('overload.svg', drawOverload(table, setting))
  }
  return files
}

/** Every bar names its link. */
function drawLatency(table: Table, setting: Setting): string {
  const bars = table.rows
    .flatMap(({ name, link, cells }) => (cells.p50 ? { name, link, ...cells.p50 } : []))
    .sort((a, b) => a.median - b.median)
  const longest = Math.max(...bars.map((bar) => bar.median))
  const rows = bars.flatMap(({ name, link, median, unit }, index) => {
    const y = TOP + index * ROW_HEIGHT
    const width = Math.max(1, Math.round((median / longest) * BAR_WIDTH))
    const kind = name.startsWith('rdma-rpc') ? 'ours' : 'other'
    return [
      text(MARGIN, y + 14, name),
      text(LINK_X, y + 14, setting.linkNames[link], 'quiet'),
      `<rect class="${kind}" x="${BAR_X}" y="${y}" width="${width}" height="18"/>`,
      text(BAR_X + width + 8, y + 14, formatQuantity(median, unit)),
    ]
  })
  const subtitle = 'Server and client in separate processes; lower is better'
  return card('Round trip of a small call, p50', subtitle, setting.machine, TOP + bars.length * ROW_HEIGHT + 34, rows)
}
