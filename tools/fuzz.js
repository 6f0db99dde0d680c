// `npm run fuzz [-- parts of file names]`: the property tests, with many times their usual number of cases.
import { readFileSync } from 'node:fs'
import { join } from 'node:path'
import { setUp } from './setup/checkout.js'
import { ROOT, runQuietly, runTool, say, ToolError } from './setup/programs.js'
import { PROJECTS } from './test/projects.js'
import { runProjects } from './test/run-projects.js'
import { announceVerdict } from './test/verdict.js'

const DEFAULT_SCALE = '50'

await runTool(async () => {
  const scale = process.env.RDMA_RPC_FUZZ_SCALE || DEFAULT_SCALE
  if (!/^[1-9]\d{0,4}$/.test(scale)) {
    throw new ToolError(`RDMA_RPC_FUZZ_SCALE takes a whole number from 1 to 99999, not "${scale}".`)
  }
  const files = chooseFiles(process.argv.slice(2))
  setUp()
  say(`Running the property tests with RDMA_RPC_FUZZ_SCALE=${scale}`)
  process.env.RDMA_RPC_FUZZ_SCALE = scale
  const onTheHost = PROJECTS.filter(({ needs }) => !needs).map(({ name }) => name)
  return announceVerdict([await runProjects(onTheHost, files)])
})

/** @param {string[]} nameParts */
function chooseFiles(nameParts) {
  const all = runQuietly(['git', 'ls-files', '-z', '--cached', '--others', '--exclude-standard', '*.test.[jt]s'])
    .split('\0')
    .filter((file) => file && /fast-check|RDMA_RPC_FUZZ_SCALE/.test(readFileSync(join(ROOT, file), 'utf8')))
  const chosen = all.filter((file) => nameParts.length === 0 || nameParts.some((part) => file.includes(part)))
  if (chosen.length > 0) return chosen
  throw new ToolError(`No file of property tests matches "${nameParts.join(' ')}". These exist:\n${all.join('\n')}`)
}
