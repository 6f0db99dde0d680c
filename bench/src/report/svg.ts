export const [WIDTH, MARGIN, TOP] = [760, 20, 68]

// The chart brings its own background, so it stays readable where the page's theme is not the system's.
const STYLE = `
  text { font: 13px system-ui, sans-serif; fill: #1f2328 }
  .title { font-size: 16px; font-weight: bold } .quiet { fill: #59636e } .small { font-size: 11px }
  .card { fill: #ffffff; stroke: #d1d9e0 } .ours { fill: #0969da } .other { fill: #8c959f }
  .grid { stroke: #8c959f; opacity: 0.3 } polyline { fill: none !important; stroke-width: 2.5; stroke: #8c959f }
  polyline.ours { stroke: #2f81f7 } .dashed { stroke-dasharray: 6 5 }
  @media (prefers-color-scheme: dark) {
    text { fill: #f0f6fc } .quiet { fill: #9198a1 } .card { fill: #0d1117; stroke: #3d444d } .ours { fill: #4493f8 }
  }`

/** A whole chart. `body` lies between `TOP` and 34 above `height`. */
export function card(title: string, subtitle: string, footer: string, height: number, body: string[]): string {
  return [
    `<svg xmlns="http://www.w3.org/2000/svg" width="${WIDTH}" height="${height}" viewBox="0 0 ${WIDTH} ${height}" role="img">`,
    `<title>${escapeXml(title)}</title>`,
    `<style>${STYLE}\n</style>`,
    `<rect class="card" x="0.5" y="0.5" width="${WIDTH - 1}" height="${height - 1}" rx="8"/>`,
    text(MARGIN, 30, title, 'title'),
    text(MARGIN, 50, subtitle, 'quiet'),
    ...body,
    text(MARGIN, height - 14, footer, 'quiet small'),
    '</svg>\n',
  ].join('\n')
}

export function text(x: number, y: number, content: string, classes?: string): string {
  return `<text x="${x}" y="${y}"${classes ? ` class="${classes}"` : ''}>${escapeXml(content)}</text>`
}

function escapeXml(content: string): string {
  return content.replace(/[&<>]/g, (character) => `&#${character.charCodeAt(0)};`)
}
