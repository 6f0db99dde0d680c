import { type Address, Cancellation, formatAddress } from '@rdma-rpc/core'

/** Runs a dial with a signal that fires, with an RpcError, at the timeout or with `outer`. */
export async function within<T>(
  timeoutMs: number,
  outer: AbortSignal,
  address: Address,
  dial: (signal: AbortSignal) => Promise<T>,
): Promise<T> {
  const controller = new AbortController()
  const what = `Connecting to ${formatAddress(address)}`
  const cancellation = new Cancellation(what, { onCancelled: (error) => controller.abort(error) })
  cancellation.watch({ signal: outer, timeoutMs })
  try {
    return await dial(controller.signal)
  } finally {
    cancellation.stop()
  }
}
