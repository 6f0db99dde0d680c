import type { ResolveHook } from 'node:module'
import { pathToFileURL } from 'node:url'

/** Seen from inside the release's folder, the package's name means that release. */
export const resolve: ResolveHook = (specifier, context, nextResolve) => {
  if (!/^rdma-rpc(\/|$)/.test(specifier)) return nextResolve(specifier, context)
  return nextResolve(specifier, { ...context, parentURL: pathToFileURL(`${process.env.RDMA_RPC_RELEASE}/`).href })
}
