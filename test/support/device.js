// What this run's RDMA device can do, and what the run asks of the link. tools/test/projects.js sets the variables.
const { env } = process

export const hasAtomics = env.RDMA_RPC_TEST_ATOMICS !== '0'
export const hasWindows = env.RDMA_RPC_TEST_WINDOWS !== '0'
export const hasSharedReceives = env.RDMA_RPC_TEST_SHARED_RECEIVES !== '0'

/** The `rdma` options that every endpoint of this run has, unless its test says otherwise. */
export const rdmaOptionsOfRun = JSON.parse(env.RDMA_RPC_TEST_OPTIONS ?? '{}')
