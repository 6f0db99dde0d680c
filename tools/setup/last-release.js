// The last release, taken from the history: its examples are tested on this build, and the benchmark is compared with it.
import { spawnSync } from 'node:child_process'
import { cpSync, existsSync, mkdirSync, renameSync, rmSync, symlinkSync } from 'node:fs'
import { join } from 'node:path'
import { cached, exclusively } from './cache.js'
import { ROOT, runQuietly, say, ToolError } from './programs.js'
import { pythonProgram } from './python.js'

const COMMIT = 'bd3955f6e878763056a597bdaa77691b5d8a53b7'
const NAME = `release-${COMMIT.slice(0, 7)}`
const CACHE_NAME = `${NAME}-${process.platform}-${process.arch}`

/** Inside the checkout, so that the release finds its dependencies in our node_modules. */
const BUILT = join(ROOT, 'build', NAME)

/** Why the release cannot be had here, if it cannot. */
export function findReleaseProblem() {
  if (spawnSync('git', ['cat-file', '-e', `${COMMIT}^{commit}`], { cwd: ROOT }).status === 0) return undefined
  return (
    `Cannot get the last release: git finds no commit ${COMMIT.slice(0, 7)} in this checkout. ` +
    'In a shallow clone, run `git fetch --unshallow`; in place of an archive, use a clone.'
  )
}

/**
 * @param {string} folder
 * @param {string[]} [paths] Default: all of the release's sources.
 */
export function extractRelease(folder, paths = []) {
  const problem = findReleaseProblem()
  if (problem) throw new ToolError(problem)
  const archive = join(folder, 'release.tar')
  mkdirSync(folder, { recursive: true })
  runQuietly(['git', 'archive', '--output', archive, COMMIT, ...paths])
  runQuietly(['tar', '-xf', archive], { cwd: folder })
  rmSync(archive)
}

export function findBuiltRelease() {
  return existsSync(BUILT) ? BUILT : undefined
}

/**
 * Builds the release, optimised and bundled as it shipped. Only the first call on a machine builds it.
 * @param {{ withPython: boolean }} options
 */
export function buildRelease({ withPython }) {
  if (!existsSync(BUILT)) copyIntoCheckout(cached(CACHE_NAME, build))
  const python = join(BUILT, 'packages/python')
  if (withPython && !existsSync(join(python, 'src/rdma_rpc/links/_shm.abi3.so'))) {
    say("Building the last release's Python extensions")
    runQuietly([pythonProgram(), 'setup.py', 'build_ext', '--inplace', '--parallel=2'], { cwd: python })
  }
}

/** @param {string} built */
function copyIntoCheckout(built) {
  exclusively(CACHE_NAME, () => {
    if (existsSync(BUILT)) return
    const partial = `${BUILT}.partial`
    rmSync(partial, { recursive: true, force: true })
    cpSync(built, partial, { recursive: true, verbatimSymlinks: true })
    renameSync(partial, BUILT)
  })
}

/** @param {string} folder */
function build(folder) {
  say('Building the last release, for the benchmark to compare with')
  extractRelease(folder)

  // The release's packages find each other here, before they would find ours.
  for (const parent of ['packages', 'entries']) {
    const scope = join(folder, parent, 'node_modules/@rdma-rpc')
    mkdirSync(scope, { recursive: true })
    for (const name of ['core', 'native', 'rpc']) symlinkSync(`../../../packages/${name}`, join(scope, name))
  }
  const borrowedModules = join(folder, 'node_modules')
  symlinkSync(join(ROOT, 'node_modules'), borrowedModules)

  const compiler = join(ROOT, 'node_modules/typescript/bin/tsc')
  for (const name of ['core', 'native', 'rpc']) {
    runQuietly([process.execPath, compiler, '--project', `packages/${name}`, '--noCheck'], { cwd: folder })
  }
  runQuietly([process.execPath, 'tools/bundle.js'], { cwd: folder })
  // CI makes a failure an error.
  const env = { CI: 'true', RDMA_RPC_WERROR: '0', RDMA_RPC_SANITIZE: '0' }
  runQuietly([process.execPath, 'packages/native/scripts/build-addon.js'], { cwd: folder, env })

  for (const path of [borrowedModules, join(folder, 'packages/native/build')]) {
    rmSync(path, { recursive: true, force: true })
  }
}
