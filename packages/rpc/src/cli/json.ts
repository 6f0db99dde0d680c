import { types } from 'node:util'
import type { RemoteRegion } from '../api/peer.js'
import { Tensor, TravelsByReference } from '../encoding/index.js'
import { tensorToJson } from './json-tensors.js'

/** Spells out what JSON has no form for, without losing digits or bytes. */
export function toJson(value: unknown): unknown {
  if (value === undefined || value === null) return null
  if (typeof value === 'bigint') return String(value)
  if (typeof value === 'number') return Number.isFinite(value) ? value : String(value)
  if (typeof value !== 'object') return value
  if (types.isUint8Array(value) || types.isDataView(value)) {
    return Buffer.from(value.buffer, value.byteOffset, value.byteLength).toString('base64')
  }
  if (types.isAnyArrayBuffer(value)) return Buffer.from(value).toString('base64')
  if (value instanceof Tensor) return toJson(tensorToJson(value))
  if (types.isDate(value)) return value.toJSON()
  if (Symbol.iterator in value) return Array.from(value as Iterable<unknown>, toJson)
  if (value instanceof TravelsByReference) {
    const { access, byteLength } = value as unknown as RemoteRegion
    return { region: { access, byteLength } }
  }
  return Object.fromEntries(Object.entries(value).map(([key, item]) => [key, toJson(item)]))
}
