import { fileURLToPath } from 'node:url'

/** @param {string} path */
const inNative = (path) => fileURLToPath(new URL(`../../packages/native/${path}`, import.meta.url))

export const buildScript = inNative('scripts/build-addon.js')

/** Node.js itself is not instrumented, so the runtime must be loaded first, and its leak check would report Node's. */
export const sanitizedEnvironment = {
  RDMA_RPC_ADDON: inNative('build/sanitize/rdma_rpc.node'),
  LD_PRELOAD: inNative('build/sanitize/libasan.so'),
  ASAN_OPTIONS: 'detect_leaks=0:abort_on_error=1:quarantine_size_mb=16:malloc_context_size=8',
  UBSAN_OPTIONS: 'print_stacktrace=1:halt_on_error=1',
}
