import { fileURLToPath } from 'node:url'
import { help, type Options, parseOptions } from './options.js'
import { onSoftRoce, onTheHost } from './report/manual.js'
import { record } from './report/record.js'
import type { Report } from './report/report.js'
import { formatReport } from './report/text.js'
import { detectSetting } from './setting.js'
import { runSuite } from './suite.js'

const ROOT = fileURLToPath(new URL('../..', import.meta.url))

/** Loaded on demand: on one host, the process that conducts the run holds none of the measured libraries. */
const twoHosts = () => import('./processes/remote-host.js')

async function serve(address: string): Promise<void> {
  const bound = await (await twoHosts()).serveBenchmarks(address)
  console.log(`Serving until stopped. On the other host run: npm run bench -- --connect ${bound}`)
}

async function measure(options: Options): Promise<Report> {
  const remote = options.connect === undefined ? undefined : await (await twoHosts()).reachHost(options.connect)
  const report = await runSuite(options, remote).finally(() => remote?.close())
  if (options.json) console.log(JSON.stringify(report, null, 2))
  else process.stdout.write(formatReport(report, options.markdown ? 'markdown' : 'plain'))
  if (report.failures.length > 0) process.exitCode = 1
  return report
}

function refreshManual(options: Options): Promise<void> {
  const recording = detectSetting(undefined).emulated ? onSoftRoce : onTheHost
  return record(ROOT, recording, (part) => measure({ ...options, ...part, runs: options.runs ?? part.runs }))
}

try {
  const options = parseOptions(process.argv.slice(2))
  if (options.help) process.stdout.write(help)
  else if (options.serve !== undefined) await serve(options.serve)
  else if (options.record) await refreshManual(options)
  else await measure(options)
} catch (error) {
  console.error(`${error instanceof Error ? error.message : error}\nFor the options run: npm run bench -- --help`)
  process.exitCode = 2
}
