import { callOptionNames, checkFlag, checkInteger, checkOptionNames, invalid, isRecord } from '@rdma-rpc/core'
import type { CallOptions } from '../api/calls.js'
import { maxWindowBytes } from '../wire/terms.js'

/** `Cancellation` checks its own three, and `copyMetadata` the metadata. */
export function checkCallOptions(method: string, options: unknown): void {
  if (!isRecord(options)) throw invalid(`The options of ${method} must be a plain object.`)
  const { onMetadata, waitForReady, streamWindowBytes } = checkOptionNames<CallOptions>(
    method,
    options,
    callOptionNames,
  )
  if (waitForReady !== undefined) checkFlag(`The waitForReady of ${method}`, waitForReady)
  if (streamWindowBytes !== undefined) {
    checkInteger(`The streamWindowBytes of ${method}`, streamWindowBytes, 1, maxWindowBytes)
  }
  if (onMetadata !== undefined && typeof onMetadata !== 'function') {
    throw invalid(`The onMetadata of ${method} must be a function.`)
  }
}
