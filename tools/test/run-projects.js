import { existsSync, mkdtempSync, readFileSync, rmSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { fileURLToPath } from 'node:url'
import { startNode } from '../setup/run-node.js'

/** @typedef {import('./tally-reporter.js').Tally} Tally */

const TALLY_REPORTER = fileURLToPath(new URL('tally-reporter.js', import.meta.url))

/**
 * Runs vitest once. A run that fails without a failed test, as by crashing, counts as one failure.
 * @param {string[]} names
 * @param {string[]} vitestArguments
 * @returns {Promise<Tally>}
 */
export async function runProjects(names, vitestArguments) {
  const folder = mkdtempSync(join(tmpdir(), 'rdma-rpc-tally-'))
  const file = join(folder, 'tally.json')
  const args = [
    ...['node_modules/vitest/vitest.mjs', 'run', '--passWithNoTests', ...names.map((name) => `--project=${name}`)],
    ...['--reporter=default', `--reporter=${TALLY_REPORTER}`, ...vitestArguments],
  ]
  // Through a pipe vitest prints line by line, so two runs can share the terminal.
  const env = { ...process.env, RDMA_RPC_TALLY: file, ...(!process.stdout.isTTY && { NO_COLOR: '1' }) }
  const { child, exitCode } = startNode(args, { env, stdio: ['ignore', 'pipe', 'pipe'] })
  child.stdout?.pipe(process.stdout)
  child.stderr?.pipe(process.stderr)
  const succeeded = (await exitCode) === 0
  const tally = existsSync(file) ? JSON.parse(readFileSync(file, 'utf8')) : { passed: 0, failed: 0, skipped: 0 }
  rmSync(folder, { recursive: true })
  return succeeded ? tally : { ...tally, failed: Math.max(tally.failed, 1) }
}
