import { access, constants, readFile, writeFile } from 'node:fs/promises'
import type { Report } from './report.js'
import { formatReport } from './text.js'

const HOST = '<!-- figures: host -->'
const SOFT_ROCE = '<!-- figures: Soft-RoCE -->'
const OLD_SOFT_ROCE = '<!-- figures: Soft-RoCE on Linux 6.1 -->'
const END = '<!-- end of figures -->'

/** The lab's two kernels differ several times over, so each has its own figures. */
function markerOf({ setting }: Report): string {
  if (!setting.device?.softRoce) return HOST
  return setting.machine.includes('Linux 6.1.') ? OLD_SOFT_ROCE : SOFT_ROCE
}

/** Checks a Markdown page now. The result puts a report between the page's markers for that kind of machine. */
export async function openRecord(path: string): Promise<(report: Report) => Promise<void>> {
  async function readAround(marker: string): Promise<[before: string, after: string]> {
    const page = await readFile(path, 'utf8')
    const start = page.indexOf(marker)
    const end = page.indexOf(END, start)
    if (start < 0 || end < 0) throw new Error(`Cannot record in ${path}: add the lines ${marker} and ${END} to it.`)
    return [page.slice(0, start + marker.length), page.slice(end)]
  }

  await access(path, constants.W_OK)
  for (const marker of [HOST, SOFT_ROCE]) await readAround(marker)
  return async (report) => {
    const [before, after] = await readAround(markerOf(report))
    await writeFile(path, `${before}\n\n${formatReport(report, 'markdown')}\n${after}`)
  }
}
