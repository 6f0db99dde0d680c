import { basename } from 'node:path'
import { builtins, clearInterval, setInterval } from '@rdma-rpc/core'

const disconnectCheckMs = 100

export function isClusterWorker(): boolean {
  return builtins.cluster.isWorker
}

/** Tells apart the applications under one primary. It has no folder, which a rolling deploy may change. */
export function applicationName(): string {
  const { pm_id, exec_mode, name } = process.env
  // In fork mode pm2 has started the primary, and all of that primary's workers inherit one name.
  const isPm2Worker = pm_id !== undefined && exec_mode !== 'fork_mode'
  return (isPm2Worker && name) || basename(process.argv[1] ?? '')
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
