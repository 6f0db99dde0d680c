// The last release, built from the history with its own addon, for the tests that run it beside this checkout.
import { spawnSync } from 'node:child_process'
import { cpSync, existsSync, mkdirSync, renameSync, rmSync, symlinkSync } from 'node:fs'
import { join } from 'node:path'
import { cached, exclusively, isCached } from './cache.js'
import { ROOT, runQuietly, say, ToolError } from './programs.js'

const COMMIT = '1f9e24dd7d2a52efe7330bf8eb8b0df5f8e139ab'
const NAME = `release-${COMMIT.slice(0, 7)}`
const CACHE_NAME = `${NAME}-${process.platform}-${process.arch}`

/** Inside the checkout, so that the release finds its dependencies in our node_modules. */
export const RELEASE_ROOT = join(ROOT, 'build', NAME)

/** Why the release cannot be built here, if it cannot. */
export function findReleaseProblem() {
  if (existsSync(RELEASE_ROOT) || isCached(CACHE_NAME)) return undefined
  if (spawnSync('git', ['cat-file', '-e', `${COMMIT}^{commit}`], { cwd: ROOT }).status === 0) return undefined
  return (
    `Cannot build the last release: git finds no commit ${COMMIT.slice(0, 7)} in this checkout. ` +
    'In a shallow clone, run `git fetch --unshallow`; in place of an archive, use a clone.'
  )
}

/** Puts the release in RELEASE_ROOT. Only the first call on a machine builds it. */
export function prepareRelease() {
  if (existsSync(RELEASE_ROOT)) return
  const problem = findReleaseProblem()
  if (problem) throw new ToolError(problem)
  const built = cached(CACHE_NAME, build)
  exclusively(CACHE_NAME, () => {
    if (existsSync(RELEASE_ROOT)) return
    const partial = `${RELEASE_ROOT}.partial`
    rmSync(partial, { recursive: true, force: true })
    cpSync(built, partial, { recursive: true, verbatimSymlinks: true })
    renameSync(partial, RELEASE_ROOT)
  })
}

/** @param {string} folder */
function build(folder) {
  say('Building the last release for the compatibility tests')
  const archive = join(folder, 'release.tar')
  runQuietly(['git', 'archive', '--output', archive, COMMIT])
  runQuietly(['tar', '-xf', archive], { cwd: folder })

  // The release's packages find each other here, before they would find ours.
  const scope = join(folder, 'packages/node_modules/@rdma-rpc')
  mkdirSync(scope, { recursive: true })
  for (const name of ['core', 'native']) symlinkSync(`../../${name}`, join(scope, name))
  const borrowedModules = join(folder, 'node_modules')
  symlinkSync(join(ROOT, 'node_modules'), borrowedModules)

  const compiler = join(ROOT, 'node_modules/typescript/bin/tsc')
  for (const name of ['core', 'native', 'rpc']) {
    runQuietly([process.execPath, compiler, '--project', `packages/${name}`, '--noCheck'], { cwd: folder })
  }
  // Its speed does not matter, and it compiles far sooner without optimisation. CI makes a failure an error.
  const env = { CXXFLAGS: '-O0', CI: 'true', RDMA_RPC_WERROR: '0', RDMA_RPC_SANITIZE: '0' }
  runQuietly([process.execPath, 'packages/native/scripts/build-addon.js'], { cwd: folder, env })

  for (const path of [archive, borrowedModules, join(folder, 'packages/native/build')]) {
    rmSync(path, { recursive: true, force: true })
  }
}
