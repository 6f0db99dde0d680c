import { installIfPossible, SKIPS_SET_UP, setUp } from './setup/checkout.js'
import { isDebian } from './setup/debian.js'
import { buildRelease, findBuiltRelease, findReleaseProblem } from './setup/last-release.js'
import { runTool, say } from './setup/programs.js'
import { findPythonProblem, pythonEnvironment } from './setup/python.js'
import { startNode } from './setup/run-node.js'

await runTool(() => {
  setUp(['build:bench'])
  if (!SKIPS_SET_UP && isDebian()) {
    installIfPossible(['perftest'], 'the C programs to compare RDMA with', 'their figures are left out')
  }
  const pythonProblem = findPythonProblem(['benchmarks'])
  if (pythonProblem) say(`${pythonProblem}\nUntil then, Python's figures are left out.`)
  if (!SKIPS_SET_UP) {
    const releaseProblem = findReleaseProblem()
    if (releaseProblem) say(`${releaseProblem}\nUntil then, the comparisons with it are left out.`)
    else buildRelease({ withPython: !pythonProblem && process.argv.includes('--release') })
  }
  const env = {
    ...process.env,
    ...(pythonProblem ? { RDMA_RPC_PYTHON: '' } : pythonEnvironment()),
    RDMA_RPC_RELEASE: findBuiltRelease() ?? '',
  }
  return startNode(['bench/dist/main.js', ...process.argv.slice(2)], { env }).exitCode
})
