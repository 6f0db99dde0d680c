import { existsSync, readFileSync } from 'node:fs'
import { join } from 'node:path'
import { installPackages } from './debian.js'
import { ROOT, runQuietly, say, ToolError } from './programs.js'

const ADDON_PACKAGES = ['g++', 'make', 'python3', 'libibverbs-dev', 'librdmacm-dev', 'ibverbs-providers']

/** The host has built all that a guest needs, and a build under emulation would take very long. */
export const SKIPS_SET_UP = Boolean(process.env.RDMA_RPC_LAB || process.env.RDMA_RPC_NO_BUILD)

/** The tasks that compile the examples and the benchmarks. */
export const PROGRAMS = ['build:examples', 'build:bench']

/**
 * Takes a fresh clone to a built one. Each step is quick when it has nothing to do.
 * @param {string[]} [tasks] What turbo builds besides the packages.
 */
export function setUp(tasks = []) {
  if (SKIPS_SET_UP) return
  const hasToolchain = installToolchain()
  installDependencies()
  if (!existsSync(join(ROOT, 'packages/rpc/dist'))) say('Building the packages and the addon')
  // With CI set, an addon that does not compile fails the build, where otherwise it leaves a warning.
  const env = { TURBO_TELEMETRY_DISABLED: '1', ...(hasToolchain && { CI: 'true' }) }
  runQuietly(['npm', 'run', '--silent', 'build', '--', ...tasks], { env })
}

/** Returns whether the addon's compiler and headers are known to be there. */
export function installToolchain() {
  if (process.platform !== 'linux') return false
  if (existsSync('/usr/include/rdma/rdma_cma.h') && !existsSync('/etc/debian_version')) return false
  return installIfPossible(ADDON_PACKAGES, 'building the addon', 'only tcp:// may work')
}

/**
 * @param {string[]} packages
 * @param {string} purpose
 * @param {string} loss Completes "Until then, …".
 */
export function installIfPossible(packages, purpose, loss) {
  try {
    installPackages(packages, purpose)
    return true
  } catch (error) {
    if (!(error instanceof ToolError)) throw error
    say(`${error.message}\nUntil then, ${loss}.`)
    return false
  }
}

function installDependencies() {
  const installed = lockedPackages('node_modules/.package-lock.json')
  const isCurrent = Object.entries(lockedPackages('package-lock.json')).every(
    ([path, { version, optional }]) =>
      path === '' || optional || (path in installed && installed[path]?.version === version),
  )
  if (isCurrent) return
  say('Installing npm packages into node_modules')
  runQuietly(['npm', 'ci', '--include=dev', '--ignore-scripts', '--no-audit', '--no-fund'])
}

/**
 * @param {string} lockfile
 * @returns {Record<string, { version?: string, optional?: boolean }>}
 */
function lockedPackages(lockfile) {
  const path = join(ROOT, lockfile)
  return existsSync(path) ? JSON.parse(readFileSync(path, 'utf8')).packages : {}
}
