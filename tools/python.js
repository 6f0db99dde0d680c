// `npm run python -- ARGS`: Python, with the checkout's package importable.
import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { exitCodeOf } from './setup/lifetime.js'
import { runTool } from './setup/programs.js'
import { preparePython, pythonEnvironment, pythonProgram } from './setup/python.js'

await runTool(async () => {
  preparePython()
  // npm runs scripts in the package's root, and remembers where the user was.
  const cwd = process.env.npm_lifecycle_event === 'python' ? process.env.INIT_CWD : undefined
  const env = { ...process.env, ...pythonEnvironment() }
  const python = spawn(pythonProgram(), process.argv.slice(2), { cwd, env, stdio: 'inherit' })
  // The script decides what a signal means, and this process waits for it. A terminal sends Ctrl-C to both already.
  process.on('SIGINT', () => process.stdin.isTTY || python.kill('SIGINT'))
  process.on('SIGTERM', () => python.kill('SIGTERM')).on('SIGHUP', () => python.kill('SIGHUP'))
  const [code, signal] = await once(python, 'close')
  return signal ? exitCodeOf(signal) : Number(code)
})
