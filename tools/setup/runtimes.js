import { join } from 'node:path'
import { cached } from './cache.js'
import { hasProgram, runQuietly, say, ToolError } from './programs.js'

/**
 * Returns the path of a Node.js program of that major version: this one, the one that RDMA_RPC_NODE_<major> names,
 * or conda-forge's.
 * @param {number} major
 */
export function prepareNode(major) {
  const variable = `RDMA_RPC_NODE_${major}`
  if (!process.env[variable] && process.version.startsWith(`v${major}.`)) return process.execPath
  return prepare(`node-${major}`, variable, `nodejs=${major}`, 'node')
}

/**
 * Returns the path of the program that RDMA_RPC_BUN or RDMA_RPC_DENO names, or of conda-forge's.
 * @param {'bun' | 'deno'} name
 */
export function prepareRuntime(name) {
  return prepare(name, `RDMA_RPC_${name.toUpperCase()}`, name, name)
}

/**
 * @param {string} name
 * @param {string} variable
 * @param {string} condaPackage
 * @param {string} program
 */
function prepare(name, variable, condaPackage, program) {
  if (process.env[variable]) return process.env[variable]
  const folder = cached(name, (partial) => {
    if (!hasProgram('micromamba')) {
      throw new ToolError(`${name} is missing. Set ${variable} to its path, or install micromamba to fetch it.`)
    }
    say(`Downloading ${name} from conda-forge into the cache`)
    const source = ['--override-channels', '--channel', 'conda-forge', condaPackage]
    runQuietly(['micromamba', 'create', '--yes', '--prefix', join(partial, 'environment'), ...source])
  })
  return join(folder, 'environment/bin', program)
}
