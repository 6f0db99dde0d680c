import { RpcError } from '@rdma-rpc/core'
import {
  bytes,
  formatType,
  type Payload,
  type PayloadDescription,
  schemaOf,
  typeOfPayload,
  value,
  valueEncoding,
} from '../encoding/index.js'
import { bytesFromJson, fromJson } from './json-conversion.js'

/** A payload that is known only from a server's description of it. */
export interface ReflectedPayload {
  readonly payload: Payload
  fromJson(json: unknown, what: string): unknown
}

const codecPrefix = 'codec:'

export function reflectPayload(described: PayloadDescription): ReflectedPayload {
  const { encoding } = described
  if (encoding === valueEncoding.id) return { payload: value(), fromJson: (json) => json }
  if (encoding === bytes().id) return { payload: bytes(), fromJson: bytesFromJson }
  const type = typeOfPayload(described)
  if (type !== undefined) return { payload: schemaOf(type), fromJson: (json, what) => fromJson(type, json, what) }
  const id = codecIdOf(encoding)
  if (id !== undefined) {
    // The codec itself is the server's own code, so its messages pass through as they are.
    const same = (message: Uint8Array): Uint8Array => message
    return { payload: { id, encode: same, decode: same }, fromJson: bytesFromJson }
  }
  throw unknownToThisVersion(`the encoding ${encoding}`)
}

/** The id that a user gave the codec, if the encoding is one. */
export function codecIdOf(encoding: string): string | undefined {
  return encoding.startsWith(codecPrefix) ? encoding.slice(codecPrefix.length) : undefined
}

export function unknownToThisVersion(what: string): RpcError {
  return new RpcError('UNIMPLEMENTED', `This version of rdma-rpc does not know ${what}. Upgrade it.`)
}

export function formatPayload(described: PayloadDescription): string {
  const { encoding, vendor } = described
  const type = typeOfPayload(described)
  if (type !== undefined) return formatType(type)
  if (encoding !== valueEncoding.id) return encoding
  return vendor === undefined ? 'value' : `value<${vendor}>`
}
