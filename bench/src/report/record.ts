// `--record`: measures what the manual shows, and rewrites it between the pages' markers.
import { access, constants, readFile, writeFile } from 'node:fs/promises'
import { join } from 'node:path'
import type { Options } from '../options.js'
import { drawCharts } from './charts.js'
import type { Report } from './report.js'

export interface Recording {
  /** Each is one run of the suite. */
  readonly parts: readonly Partial<Options>[]
  /** By page, then by the name in the marker. */
  readonly pages: Record<string, Record<string, (report: Report) => string>>
}

const END = '<!-- end of figures -->'

function replaceFigures(page: string, path: string, name: string, figures: string): string {
  const marker = `<!-- figures: ${name} -->`
  const start = page.indexOf(marker)
  const end = page.indexOf(END, start)
  if (start < 0 || end < 0) throw new Error(`Cannot record in ${path}: add the lines ${marker} and ${END} to it.`)
  return `${page.slice(0, start + marker.length)}\n\n${figures}\n\n${page.slice(end)}`
}

async function rewrite(root: string, { pages }: Recording, report?: Report): Promise<Map<string, string>> {
  const files = new Map<string, string>()
  for (const [path, blocks] of Object.entries(pages)) {
    await access(join(root, path), constants.W_OK)
    let page = await readFile(join(root, path), 'utf8')
    for (const [name, write] of Object.entries(blocks))
      page = replaceFigures(page, path, name, report ? write(report) : '')
    files.set(path, page)
  }
  return files
}

/** Checks the pages before anything is measured, and writes nothing unless every figure is there. */
export async function record(
  root: string,
  recording: Recording,
  measure: (part: Partial<Options>) => Promise<Report>,
): Promise<void> {
  await rewrite(root, recording)
  let whole: Report | undefined
  for (const part of recording.parts) {
    const report = await measure(part)
    if (report.failures.length > 0) throw new Error('A scenario failed, so nothing is recorded.')
    whole = { ...report, tables: [...(whole?.tables ?? []), ...report.tables] }
  }
  if (!whole) return
  const files = await rewrite(root, recording, whole)
  for (const [name, svg] of drawCharts(whole)) files.set(join('docs/charts', name), svg)
  for (const [path, content] of files) await writeFile(join(root, path), content)
}
