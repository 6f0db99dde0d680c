import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { createRequire } from 'node:module'
import { fileURLToPath, pathToFileURL } from 'node:url'
import { onTestFinished } from 'vitest'

/** Runs a module as a program of its own. Resolves once it has exited by itself. */
export async function runProgram(url, args = [], { execArgv = [], env } = {}) {
  const child = spawn(process.execPath, [...execArgv, fileURLToPath(url), ...args], {
    env: { ...process.env, ...env },
    stdio: ['ignore', 'pipe', 'pipe'],
  })
  onTestFinished(() => void child.kill('SIGKILL'))
  const output = { stdout: '', stderr: '' }
  for (const name of ['stdout', 'stderr']) {
    child[name].setEncoding('utf8').on('data', (text) => {
      output[name] += text
    })
  }
  const [code, signal] = await once(child, 'close')
  return { code, signal, ...output }
}

/** Runs the TypeScript compiler on the project in a folder. */
export function runCompiler(folder) {
  const compiler = new URL('bin/tsc', pathToFileURL(createRequire(import.meta.url).resolve('typescript/package.json')))
  return runProgram(compiler, ['--project', folder])
}
