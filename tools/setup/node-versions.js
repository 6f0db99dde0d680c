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
  if (process.env[variable]) return process.env[variable]
  if (process.version.startsWith(`v${major}.`)) return process.execPath
  const folder = cached(`node-${major}`, (partial) => {
    if (!hasProgram('micromamba')) {
      throw new ToolError(
        `Node.js ${major} is missing. Set ${variable} to its path, or install micromamba to fetch it.`,
      )
    }
    say(`Downloading Node.js ${major} from conda-forge into the cache`)
    const source = ['--override-channels', '--channel', 'conda-forge', `nodejs=${major}`]
    runQuietly(['micromamba', 'create', '--yes', '--prefix', join(partial, 'environment'), ...source])
  })
  return join(folder, 'environment/bin/node')
}
