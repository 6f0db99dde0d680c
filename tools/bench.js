import { setUp } from './setup/checkout.js'
import { runTool } from './setup/programs.js'
import { startNode } from './setup/run-node.js'

await runTool(() => {
  setUp(['build:bench'])
  return startNode(['bench/dist/main.js', ...process.argv.slice(2)]).exitCode
})
