import { formatQuantity } from './quantity.js'
import type { Report } from './report.js'

const CHARTS = [
  { scenario: 'latency', column: 'p50', title: 'Round trip of a small call, p50', better: 'lower' },
  { scenario: 'rate', column: 'depth 128', title: 'Small calls a second, 128 in flight', better: 'higher' },
  { scenario: 'bandwidth', column: '1 MiB', title: 'A 1 MiB Float32Array as an argument', better: 'higher' },
  { scenario: 'streams', column: 'items', title: 'Small items a second in a server stream', better: 'higher' },
  { scenario: 'channels', column: 'messages', title: '64-byte messages a second in a channel', better: 'higher' },
  { scenario: 'verbs', column: 'p50 round trip', title: 'Round trip of 64 bytes, p50', better: 'lower' },
] as const

const [WIDTH, MARGIN, LINK_X, BAR_X, BAR_WIDTH, TOP, ROW_HEIGHT] = [760, 20, 160, 310, 350, 68, 28]

// The chart brings its own background, so it stays readable where the page's theme is not the system's.
const STYLE = `
  text { font: 13px system-ui, sans-serif; fill: #1f2328 }
  .title { font-size: 16px; font-weight: bold } .quiet { fill: #59636e } .small { font-size: 11px }
  .card { fill: #ffffff; stroke: #d1d9e0 } .ours { fill: #0969da } .other { fill: #8c959f }
  @media (prefers-color-scheme: dark) {
    text { fill: #f0f6fc } .quiet { fill: #9198a1 } .card { fill: #0d1117; stroke: #3d444d } .ours { fill: #4493f8 }
  }`

/** SVG bar charts by file name, for the scenarios that ran. Every bar names its link. */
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
    const svg = [
      `<svg xmlns="http://www.w3.org/2000/svg" width="${WIDTH}" height="${height}" viewBox="0 0 ${WIDTH} ${height}" role="img">`,
      `<title>${escapeXml(title)}</title>`,
      `<style>${STYLE}\n</style>`,
      `<rect class="card" x="0.5" y="0.5" width="${WIDTH - 1}" height="${height - 1}" rx="8"/>`,
      text(MARGIN, 30, title, 'title'),
      text(MARGIN, 50, `Server and client in separate processes; ${better} is better`, 'quiet'),
      ...rows,
      text(MARGIN, height - 14, setting.machine, 'quiet small'),
      '</svg>\n',
    ]
    files.set(`${scenario}.svg`, svg.join('\n'))
  }
  return files
}

function text(x: number, y: number, content: string, classes?: string): string {
  return `<text x="${x}" y="${y}"${classes ? ` class="${classes}"` : ''}>${escapeXml(content)}</text>`
}

function escapeXml(content: string): string {
  return content.replace(/[&<>]/g, (character) => `&#${character.charCodeAt(0)};`)
}
