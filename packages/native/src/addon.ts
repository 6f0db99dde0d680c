import { existsSync } from 'node:fs'
import { fileURLToPath } from 'node:url'
import { messageOf, RpcError } from '@rdma-rpc/core'

/** The addon's exports. Each part declares the functions that it uses: `loadAddon<ShmBindings>()`. */
export type Addon = object

/** What a failed system or verbs call throws in the addon. */
export interface SystemError extends Error {
  readonly code: string
  readonly errno: number
  readonly syscall: string
}

export function isSystemError(thrown: unknown): thrown is SystemError {
  return thrown instanceof Error && 'syscall' in thrown && 'code' in thrown
}

let outcome: Addon | RpcError | undefined

/** Throws UNAVAILABLE, with the remedy, where there is no usable addon. */
export function loadAddon<Bindings extends Addon = Addon>(): Bindings {
  outcome ??= load()
  if (outcome instanceof RpcError) throw outcome
  return outcome as Bindings
}

/** Why `loadAddon` would throw, if it would. */
export function addonProblem(): RpcError | undefined {
  outcome ??= load()
  return outcome instanceof RpcError ? outcome : undefined
}

function load(): Addon | RpcError {
  // Both load Node-API addons, but lack the parts of libuv that this one polls with: Bun aborts, Deno hangs.
  const runtime = process.versions.bun ? 'Bun' : process.versions.deno ? 'Deno' : undefined
  if (runtime !== undefined) return unavailable(`it needs Node.js, and this is ${runtime}`, 'Run Node.js')
  if (process.platform !== 'linux') return unavailable(`it needs Linux, and this is ${process.platform}`, 'Run Linux')
  const override = process.env.RDMA_RPC_ADDON
  const path =
    override ||
    fileURLToPath(new URL(`../prebuilds/${process.platform}-${process.arch}/rdma_rpc.node`, import.meta.url))
  const remedy = override
    ? 'Correct or unset RDMA_RPC_ADDON'
    : 'Build it with `npm run build` in a checkout of rdma-rpc (it needs g++, make, python3, libibverbs-dev and ' +
      'librdmacm-dev) and install that'
  if (!existsSync(path)) return unavailable(`${path} does not exist`, remedy)
  try {
    const module = { exports: {} }
    process.dlopen(module, path)
    return module.exports
  } catch (cause) {
    return unavailable(messageOf(cause), remedy, { cause })
  }
}

function unavailable(why: string, remedy: string, options?: ErrorOptions): RpcError {
  const message = `Cannot load the addon that shm:// and rdma:// need: ${why}. ${remedy}, or use tcp://.`
  return new RpcError('UNAVAILABLE', message, options)
}
