import { spawnSync } from 'node:child_process'
import { existsSync } from 'node:fs'
import { delimiter, join } from 'node:path'
import { fileURLToPath } from 'node:url'

export const ROOT = fileURLToPath(new URL('../..', import.meta.url))

/**
 * Debian leaves the sbin folders out of an ordinary user's PATH.
 * @param {string | undefined} path
 */
export function withSystemFolders(path) {
  return [path, '/usr/sbin', '/sbin'].filter(Boolean).join(delimiter)
}

const SEARCH_PATH = withSystemFolders(process.env.PATH)

/** A failure that the user can act on: it is printed without a stack. */
export class ToolError extends Error {}

/**
 * Progress goes to standard error, so that standard output is the command's alone.
 * @param {string} message
 */
export function say(message) {
  process.stderr.write(`rdma-rpc: ${message}\n`)
}

/** @param {string} name */
export function hasProgram(name) {
  return SEARCH_PATH.split(delimiter).some((folder) => existsSync(join(folder, name)))
}

/**
 * Runs a step of the set-up and returns its output, which the user sees only if it fails.
 * @param {string[]} command
 * @param {{ cwd?: string, env?: NodeJS.ProcessEnv, input?: string | Buffer }} [options]
 */
export function runQuietly([program = '', ...args], { cwd = ROOT, env, input } = {}) {
  const result = spawnSync(program, args, {
    cwd,
    input,
    env: { ...process.env, PATH: SEARCH_PATH, ...env },
    encoding: 'utf8',
    maxBuffer: 256 * 2 ** 20,
  })
  if (result.status === 0) return result.stdout
  const reason = result.error?.message ?? result.signal ?? `exit code ${result.status}`
  const output = `${result.stdout ?? ''}${result.stderr ?? ''}`.trimEnd()
  throw new ToolError(`\`${[program, ...args].join(' ')}\` failed (${reason}).\n${output}`)
}

/**
 * Runs a tool's main function, and exits with the code that it returns.
 * @param {() => number | Promise<number>} main
 * @param {number} [failureCode]
 */
export async function runTool(main, failureCode = 1) {
  try {
    process.exitCode = await main()
  } catch (error) {
    if (!(error instanceof ToolError)) throw error
    say(error.message)
    process.exitCode = failureCode
  }
}
