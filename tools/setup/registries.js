// Programs that only some checks need. They are fetched into the cache, and stay out of the lockfile.
import { join } from 'node:path'
import { cached } from './cache.js'
import { hasProgram, runQuietly, say, ToolError } from './programs.js'

/**
 * Returns the `bin` folder of an environment with these packages of conda-forge.
 * @param {string} name
 * @param {string[]} packages
 * @param {string} alternative What a user without micromamba can do, such as `Install it`.
 */
export function fetchFromConda(name, packages, alternative) {
  const folder = cached(name, (partial) => {
    if (!hasProgram('micromamba')) {
      throw new ToolError(`${name} is missing. ${alternative}, or install micromamba to fetch it.`)
    }
    say(`Downloading ${name} from conda-forge into the cache`)
    const source = ['--override-channels', '--channel', 'conda-forge', ...packages]
    runQuietly(['micromamba', 'create', '--yes', '--prefix', join(partial, 'environment'), ...source])
  })
  return join(folder, 'environment/bin')
}

/**
 * Returns the folder of an npm package. Its install scripts do not run.
 * @param {string} name
 * @param {string} version
 */
export function fetchFromNpm(name, version) {
  const folder = cached(`${name}-${version}`, (partial) => {
    say(`Downloading ${name} from npm into the cache`)
    const flags = ['--prefix', partial, '--ignore-scripts', '--no-audit', '--no-fund']
    runQuietly(['npm', 'install', ...flags, `${name}@${version}`], { cwd: partial })
  })
  return join(folder, 'node_modules', name)
}
