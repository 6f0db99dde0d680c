/** A module hook. Seen from inside the release's folder, the package's name means that release. */
export function resolve(specifier, context, nextResolve) {
  if (!/^rdma-rpc(\/|$)/.test(specifier)) return nextResolve(specifier, context)
  return nextResolve(specifier, { ...context, parentURL: process.env.RDMA_RPC_TEST_RELEASE })
}
