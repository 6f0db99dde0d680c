import { installIfPossible, SKIPS_SET_UP, setUp } from './setup/checkout.js'
import { isDebian } from './setup/debian.js'
import { runTool, say } from './setup/programs.js'
import { findPythonProblem, pythonEnvironment } from './setup/python.js'
import { startNode } from './setup/run-node.js'

await runTool(() => {
  setUp(['build:bench'])
  if (!SKIPS_SET_UP && isDebian()) {
    installIfPossible(['perftest', 'ucx-utils'], 'the C programs to compare with', 'their figures are left out')
  }
  const pythonProblem = findPythonProblem(['benchmarks'])
  if (pythonProblem) say(`${pythonProblem}\nUntil then, Python's figures are left out.`)
  const env = { ...process.env, ...(pythonProblem ? { RDMA_RPC_PYTHON: '' } : pythonEnvironment()) }
  return startNode(['bench/dist/main.js', ...process.argv.slice(2)], { env }).exitCode
})
