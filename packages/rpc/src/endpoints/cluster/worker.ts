import { builtins, clearInterval, setInterval } from '@rdma-rpc/core'

const disconnectCheckMs = 100

export function isClusterWorker(): boolean {
  return builtins.cluster.isWorker
}

/**
 * Calls back once `worker.disconnect()` has been called, here or in the primary. Returns how to stop watching.
 * The 'disconnect' event would not do: it waits for the very TLS connections that the callback is to close.
 */
export function whenWorkerRetires(retire: () => void): () => void {
  const { cluster } = builtins
  const timer = setInterval(() => cluster.worker?.exitedAfterDisconnect && retire(), disconnectCheckMs).unref()
  return () => clearInterval(timer)
}
