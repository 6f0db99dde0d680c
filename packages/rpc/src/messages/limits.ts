import { formatBytes, RpcError } from '@rdma-rpc/core'

export function tooLarge(byteLength: number, maxMessageBytes: number): RpcError {
  return new RpcError(
    'RESOURCE_EXHAUSTED',
    `A message of ${formatBytes(byteLength)} is over the limit of ${formatBytes(maxMessageBytes)}. Raise maxMessageBytes on both ends, or send it as a stream.`,
  )
}

export function tooMuchUnsent(maxQueuedBytes: number): RpcError {
  return new RpcError(
    'RESOURCE_EXHAUSTED',
    `The connection holds ${formatBytes(maxQueuedBytes)} that the peer has not taken yet. Await calls before making more, or raise maxQueuedBytes.`,
  )
}
