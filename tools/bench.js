import { installIfPossible, SKIPS_SET_UP, setUp } from './setup/checkout.js'
import { isDebian } from './setup/debian.js'
import { runTool } from './setup/programs.js'
import { startNode } from './setup/run-node.js'

await runTool(() => {
  setUp(['build:bench'])
  if (!SKIPS_SET_UP && isDebian()) {
    installIfPossible(['perftest', 'ucx-utils'], 'the C programs to compare with', 'their figures are left out')
  }
  return startNode(['bench/dist/main.js', ...process.argv.slice(2)]).exitCode
})
