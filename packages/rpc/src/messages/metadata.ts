import { types } from 'node:util'
import { formatBytes, invalid, isRecord, RpcError } from '@rdma-rpc/core'
import type { Metadata } from '../api/calls.js'

export function isMetadata(candidate: unknown): candidate is Metadata {
  if (!isRecord(candidate)) return false
  for (const key in candidate) {
    const value = candidate[key]
    if (typeof value !== 'string' && !types.isUint8Array(value) && Object.hasOwn(candidate, key)) return false
  }
  return true
}

/** Checks a user's metadata, and copies it so that later changes have no effect. Errors give keys, never values. */
export function copyMetadata(metadata: unknown, what: string): Metadata {
  if (!isRecord(metadata)) throw invalid(`${what} must be a plain object.`)
  const copy = { ...metadata }
  for (const key in copy) {
    const value = copy[key]
    if (typeof value === 'string' || !Object.hasOwn(copy, key)) continue
    if (!types.isUint8Array(value)) {
      throw invalid(`${what} must hold strings or Uint8Arrays, but ${JSON.stringify(key)} does not.`)
    }
    copy[key] = Buffer.isBuffer(value) ? Buffer.from(value) : new Uint8Array(value)
  }
  return copy as Metadata
}

/** `bytes` is the length of the encoded fields that hold the metadata. */
export function checkMetadataSize(bytes: number, maxMetadataBytes: number, what: string): void {
  if (bytes <= maxMetadataBytes) return
  throw new RpcError(
    'RESOURCE_EXHAUSTED',
    `${what} takes ${formatBytes(bytes)}, over the limit of ${formatBytes(maxMetadataBytes)}. Raise maxMetadataBytes on both ends, or move it into the payload.`,
  )
}
