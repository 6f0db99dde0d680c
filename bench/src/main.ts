import { mkdir, writeFile } from 'node:fs/promises'
import { join } from 'node:path'
import { help, type Options, parseOptions } from './options.js'
import { drawCharts } from './report/charts.js'
import { openRecord } from './report/record.js'
import { formatReport } from './report/text.js'
import { runSuite } from './suite.js'

/** Loaded on demand: on one host, the process that conducts the run holds none of the measured libraries. */
const twoHosts = () => import('./processes/remote-host.js')

async function serve(address: string): Promise<void> {
  const bound = await (await twoHosts()).serveBenchmarks(address)
  console.log(`Serving until stopped. On the other host run: npm run bench -- --connect ${bound}`)
}

async function measure(options: Options): Promise<void> {
  // A place that cannot be written should fail now, not after the run.
  if (options.chart !== undefined) await mkdir(options.chart, { recursive: true })
  const record = options.record === undefined ? undefined : await openRecord(options.record)
  const remote = options.connect === undefined ? undefined : await (await twoHosts()).reachHost(options.connect)
  const report = await runSuite(options, remote).finally(() => remote?.close())

  if (options.json) console.log(JSON.stringify(report, null, 2))
  else process.stdout.write(formatReport(report, options.markdown ? 'markdown' : 'plain'))
  if (options.chart !== undefined) {
    for (const [name, svg] of drawCharts(report)) await writeFile(join(options.chart, name), svg)
  }
  if (report.failures.length > 0) process.exitCode = 1
  else await record?.(report)
}

try {
  const options = parseOptions(process.argv.slice(2))
  if (options.help) process.stdout.write(help)
  else if (options.serve !== undefined) await serve(options.serve)
  else await measure(options)
} catch (error) {
  console.error(`${error instanceof Error ? error.message : error}\nFor the options run: npm run bench -- --help`)
  process.exitCode = 2
}
