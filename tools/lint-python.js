// `npm run lint:python`: ruff's rules and format, and mypy. With --write, ruff mends what it can.
import { join } from 'node:path'
import { ROOT, runQuietly, runTool } from './setup/programs.js'
import { PACKAGE, preparePython, prepareRuff, pythonEnvironment, pythonProgram } from './setup/python.js'

/** Tests need no annotations. */
const TYPED = ['packages/python/src', 'packages/python/setup.py', 'examples/python', 'bench/python']

await runTool(() => {
  preparePython(['checks'])
  const ruff = prepareRuff()
  const writes = process.argv.includes('--write')
  runQuietly([ruff, 'format', ...(writes ? [] : ['--diff'])])
  runQuietly([ruff, 'check', ...(writes ? ['--fix'] : [])])
  const options = { cwd: PACKAGE, env: pythonEnvironment() }
  runQuietly([pythonProgram(), '-m', 'mypy', ...TYPED.map((path) => join(ROOT, path))], options)
  return 0
})
