import { existsSync } from 'node:fs'
import { join } from 'node:path'
import { fileURLToPath } from 'node:url'
import { types } from 'node:util'
import { lacksDescriptors, messageOf, noDescriptorsToLoad, RpcError } from '@rdma-rpc/core'

/** The addon's exports. Each part declares the functions that it uses: `loadAddon<ShmBindings>()`. */
export type Addon = object

/** What a failed system or verbs call throws in the addon. */
export interface SystemError extends Error {
  readonly code: string
  readonly errno: number
  readonly syscall: string
}

/** Not by `instanceof`: in a sandbox such as Jest's, the addon's errors have another realm's class. */
export function isSystemError(thrown: unknown): thrown is SystemError {
  return types.isNativeError(thrown) && 'syscall' in thrown && 'code' in thrown
}

/**
 * All three load Node-API addons. Bun and Deno lack the parts of libuv that this addon polls with, and Electron forbids
 * the external ArrayBuffers through which JavaScript sees its memory.
 */
const unfitRuntimes = ['Bun', 'Deno', 'Electron']

let outcome: Addon | RpcError | undefined

/** Throws UNAVAILABLE, with the remedy, where there is no usable addon. */
export function loadAddon<Bindings extends Addon = Addon>(): Bindings {
  const problem = addonProblem()
  if (problem !== undefined) throw problem
  return outcome as Bindings
}

/** Why `loadAddon` would throw, if it would. */
export function addonProblem(): RpcError | undefined {
  // A shortage passes, so it is not kept as the outcome.
  if (outcome === undefined && lacksDescriptors()) return noDescriptorsToLoad('the addon of rdma-rpc')
  outcome ??= load()
  return outcome instanceof RpcError ? outcome : undefined
}

function load(): Addon | RpcError {
  const runtime = unfitRuntimes.find((name) => process.versions[name.toLowerCase()])
  if (runtime !== undefined) return unavailable(`it needs Node.js, and this is ${runtime}`, 'Run Node.js')
  if (process.platform !== 'linux') return unavailable(`it needs Linux, and this is ${process.platform}`, 'Run Linux')
  const override = process.env.RDMA_RPC_ADDON
  if (override) return open(override, 'Correct or unset RDMA_RPC_ADDON')
  const packages = findPackages()
  if (packages === undefined) {
    const remedy = 'Mark rdma-rpc as external in the bundler, and install it beside the bundle'
    return unavailable("this program was bundled, and the package's own files are not with it", remedy)
  }
  return open(
    join(packages, 'native/prebuilds', `${process.platform}-${process.arch}`, 'rdma_rpc.node'),
    'Build it with `npm run build` in a checkout of rdma-rpc (it needs g++, make, python3, libibverbs-dev and ' +
      'librdmacm-dev) and install that',
  )
}

/** A user's bundler moves this code away from that folder, and may leave it no URL at all. */
function findPackages(): string | undefined {
  const url: string | undefined = import.meta.url
  if (!url?.startsWith('file:')) return undefined
  const packages = join(fileURLToPath(url), '../../..')
  return existsSync(join(packages, '../entries/index.cjs')) ? packages : undefined
}

const permissionRemedies: Record<string, string> = {
  ERR_DLOPEN_DISABLED: 'Start Node.js with --allow-addons if it has --permission, and without --no-addons',
  ERR_ACCESS_DENIED: 'Add the addon to --allow-fs-read',
}

function open(path: string, remedy: string): Addon | RpcError {
  try {
    if (!existsSync(path)) return unavailable(`${path} does not exist`, remedy)
    const module = { exports: {} }
    process.dlopen(module, path)
    return module.exports
  } catch (cause) {
    const code = types.isNativeError(cause) && 'code' in cause ? String(cause.code) : ''
    return unavailable(messageOf(cause).replace(/\.$/, ''), permissionRemedies[code] ?? remedy, { cause })
  }
}

function unavailable(why: string, remedy: string, options?: ErrorOptions): RpcError {
  const message = `Cannot load the addon that shm:// and rdma:// need: ${why}. ${remedy}, or use tcp://.`
  return new RpcError('UNAVAILABLE', message, options)
}
