import { types } from 'node:util'
import { formatBytes, isRecord, RpcError } from '@rdma-rpc/core'
import type { Metadata } from '../api/calls.js'
import type { Encoded } from '../wire/encoded.js'
import { encodeFields } from '../wire/fields.js'

export function isMetadata(candidate: unknown): candidate is Metadata {
  return isRecord(candidate) && Object.values(candidate).every(isMetadataValue)
}

function isMetadataValue(value: unknown): value is Metadata[string] {
  return typeof value === 'string' || types.isUint8Array(value)
}

/** Checks a user's metadata, and copies it so that later changes have no effect. Errors give keys, never values. */
export function copyMetadata(metadata: unknown, what: string): Metadata {
  if (!isRecord(metadata)) throw new RpcError('INVALID_ARGUMENT', `${what} must be a plain object.`)
  return Object.fromEntries(
    Object.entries(metadata).map(([key, value]) => {
      if (isMetadataValue(value)) return [key, typeof value === 'string' ? value : copyBytes(value)]
      throw new RpcError(
        'INVALID_ARGUMENT',
        `${what} must hold strings or Uint8Arrays, but ${JSON.stringify(key)} does not.`,
      )
    }),
  )
}

function copyBytes(bytes: Uint8Array): Uint8Array {
  return Buffer.isBuffer(bytes) ? Buffer.from(bytes) : new Uint8Array(bytes)
}

/** Encodes fields that hold metadata, within its limit. */
export function encodeWithinLimit(fields: object, maxMetadataBytes: number, what: string): Encoded {
  const encoded = encodeFields(fields)
  if (encoded.byteLength <= maxMetadataBytes) return encoded
  throw new RpcError(
    'RESOURCE_EXHAUSTED',
    `${what} takes ${formatBytes(encoded.byteLength)}, over the limit of ${formatBytes(maxMetadataBytes)}. Raise maxMetadataBytes on both ends, or move it into the payload.`,
  )
}
