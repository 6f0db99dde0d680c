import { drawOverload } from './overload-chart.js'
import { formatQuantity } from './quantity.js'
import type { Report } from './report.js'
import { card, MARGIN, TOP, text } from './svg.js'

const CHARTS = [
  { scenario: 'latency', column: 'p50', title: 'Round trip of a small call, p50', better: 'lower' },
  { scenario: 'rate', column: 'depth 128', title: 'Small calls a second, 128 in flight', better: 'higher' },
  { scenario: 'bandwidth', column: '1 MiB', title: 'A 1 MiB Float32Array as an argument', better: 'higher' },
  { scenario: 'streams', column: 'items', title: 'Small items a second in a server stream', better: 'higher' },
  { scenario: 'channels', column: 'messages', title: '64-byte messages a second in a channel', better: 'higher' },
  { scenario: 'verbs', column: 'p50 round trip', title: 'Round trip of 64 bytes, p50', better: 'lower' },
] as const

const [LINK_X, BAR_X, BAR_WIDTH, ROW_HEIGHT] = [160, 310, 350, 28]

/** SVG charts by file name, for the scenarios that ran. Every bar names its link. */
export function drawCharts({ tables, setting }: Pick<Report, 'tables' | 'setting'>): Map<string, string> {
  const files = new Map<string, string>()
  for (const { scenario, column, title, better } of CHARTS) {
    const bars = (tables.find((table) => table.scenario === scenario)?.rows ?? [])
      .flatMap(({ name, link, cells }) => (cells[column] ? { name, link, ...cells[column] } : []))
      .sort((a, b) => (better === 'lower' ? a.median - b.median : b.median - a.median))
    if (bars.length === 0) continue

    const longest = Math.max(...bars.map((bar) => bar.median))
    const height = TOP + bars.length * ROW_HEIGHT + 34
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
    const subtitle = `Server and client in separate processes; ${better} is better`
    files.set(`${scenario}.svg`, card(title, subtitle, setting.machine, height, rows))
  }
  const overload = tables.find((table) => table.scenario === 'overload')
  if (overload?.rows.length) files.set('overload.svg', drawOverload(overload, setting))
  return files
}
