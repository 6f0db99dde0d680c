// `npm run gateway [-- PORT]`: builds what examples/python needs, and runs it.
import { setUp } from './setup/checkout.js'
import { runTool, say } from './setup/programs.js'
import { findPythonProblem, preparePython, pythonEnvironment } from './setup/python.js'
import { startNode } from './setup/run-node.js'

await runTool(() => {
  setUp(['build:examples'])
  preparePython()
  // The workers also run without OpenTelemetry, and then print no spans.
  const problem = findPythonProblem(['traces'])
  if (problem) say(problem)
  const env = { ...process.env, ...pythonEnvironment() }
  return startNode(['examples/dist/python/gateway.js', ...process.argv.slice(2)], { env }).exitCode
})
