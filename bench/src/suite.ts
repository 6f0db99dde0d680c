import { performance } from 'node:perf_hooks'
import type { Options } from './options.js'
import type { RemoteHost } from './processes/remote-host.js'
import type { Report } from './report/report.js'
import { type Run, tabulate } from './report/results.js'
import { judge } from './report/verdicts.js'
import { scenarios } from './scenarios/index.js'
import { detectSetting } from './setting.js'
import { Stage } from './stage.js'
import { targets } from './targets.js'

/** A scenario that fails is reported, and the others still run. */
export async function runSuite(options: Options, remote: RemoteHost | undefined): Promise<Report> {
  const setting = detectSetting(remote?.transport)
  const onSoftRoce = setting.device?.softRoce ?? false
  const runCount = options.runs ?? (onSoftRoce ? 5 : 3)
  const wanted = scenarios.filter(
    ({ name, emulated }) => options.only?.includes(name) ?? (!setting.emulated || emulated),
  )
  const skipped = wanted.flatMap(({ name, obstacle }) => {
    const reason = obstacle?.(setting)
    return reason ? { scenario: name, reason } : []
  })
  const chosen = wanted.filter(({ name }) => !skipped.some(({ scenario }) => scenario === name))

  const { scale, kinds, sizes, release = false } = options
  const stage = new Stage({ setting, remote, scale, contenders: options.with, kinds, sizes, release })
  const runs: Run[] = []
  const failures: Report['failures'][number][] = []
  for (let number = 1; number <= runCount; number++) {
    const run: Run = {}
    for (const scenario of chosen) {
      if (scenario.once && !options.only && number < runCount) continue
      process.stderr.write(`run ${number}/${runCount}  ${scenario.name.padEnd(20)}`)
      const start = performance.now()
      try {
        run[scenario.name] = await scenario.run(stage)
        process.stderr.write(`${((performance.now() - start) / 1000).toFixed(1)} s\n`)
      } catch (error) {
        const reason = error instanceof Error ? error.message : String(error)
        failures.push({ scenario: scenario.name, run: number, reason })
        process.stderr.write(`failed: ${reason}\n`)
        await stage.clear()
      }
    }
    runs.push(run)
  }
  await stage.clear()

  return {
    setting,
    runs: runCount,
    tables: chosen.map((scenario) => tabulate(scenario, runs)).filter(({ rows }) => rows.length > 0),
    targets: targets
      .map((target) => judge(target, runs, onSoftRoce))
      .filter(
        ({ scenario, softRoce }) =>
          (softRoce ? onSoftRoce : !setting.emulated) && (options.only?.includes(scenario) ?? true),
      ),
    skipped,
    failures,
  }
}
