import { callOptionNames, checkFlag, checkInteger, checkOptionNames, invalid, isRecord, msUntil } from '@rdma-rpc/core'
import type { CallOptions, Metadata } from '../api/calls.js'
import { encodePrefix, fieldsBytesOf } from '../wire/fields.js'
import { maxWindowBytes, type Terms } from '../wire/terms.js'
import { checkMetadataSize } from './metadata.js'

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

/** The prefix of a `call` frame, if it needs one. The deadline travels as a duration, so the clocks need not agree. */
export function encodeCallOptions(
  method: string,
  { maxMetadataBytes }: Terms,
  deadline: number,
  windowBytes: number | undefined,
  metadata: Metadata | undefined,
): Uint8Array | undefined {
  if (metadata === undefined && deadline === Infinity && windowBytes === undefined) return undefined
  const fields: { timeoutMs?: number; streamWindowBytes?: number; metadata?: Metadata } = {}
  if (deadline !== Infinity) fields.timeoutMs = Math.min(Math.ceil(msUntil(deadline)), Number.MAX_SAFE_INTEGER)
  if (windowBytes !== undefined) fields.streamWindowBytes = windowBytes
  if (metadata !== undefined) fields.metadata = metadata
  const prefix = encodePrefix(fields)
  if (prefix.length > maxMetadataBytes) {
    checkMetadataSize(fieldsBytesOf(prefix), maxMetadataBytes, `The metadata of ${method}`)
  }
  return prefix
}
