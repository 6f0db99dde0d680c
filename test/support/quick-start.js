/**
 * Node's flags for a process that uses only the public API. The bundle, which is what users run, starts in under half the
 * time of the compiler's many files. Only `npm test` knows that it has just been built.
 */
export const quickStart = process.env.RDMA_RPC_BUNDLE_IS_FRESH === '1' ? ['--conditions=bundled'] : []
