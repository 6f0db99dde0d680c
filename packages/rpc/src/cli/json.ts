import { types } from 'node:util'
import { RpcError } from '@rdma-rpc/core'
import type { RemoteRegion } from '../api/peer.js'
import { TravelsByReference } from '../encoding/index.js'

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
  if (types.isDate(value)) return value.toJSON()
  if (Symbol.iterator in value) return Array.from(value as Iterable<unknown>, toJson)
  if (value instanceof TravelsByReference) {
    const { access, byteLength } = value as RemoteRegion
    return { region: { access, byteLength } }
  }
  return Object.fromEntries(Object.entries(value).map(([key, item]) => [key, toJson(item)]))
}

export function bytesFromJson(json: unknown, what: string): Uint8Array {
  if (typeof json === 'string') {
    const bytes = Buffer.from(json, 'base64')
    // Node skips whatever is not base64, so only a round trip shows that nothing was dropped.
    const urlSafe = json.replaceAll('+', '-').replaceAll('/', '_')
    if (bytes.toString('base64url') === urlSafe.replace(/={1,2}$/, '')) return bytes
  }
  throw misfit(what, 'a string in base64, such as "aGk="')
}

/** A value that needs no conversion is left for the struct itself to check. */
export function fieldFromJson(type: string, json: unknown, what: string): unknown {
  switch (type) {
    case 'bytes':
      return bytesFromJson(json, what)
    case 'u64':
    case 'i64':
      if (Number.isSafeInteger(json) || (typeof json === 'string' && /^-?\d+$/.test(json)))
        return BigInt(json as string)
      throw misfit(what, 'a whole number, in quotes if it is beyond 2^53')
    case 'f32':
    case 'f64':
      return floatFromJson(json)
    case 'u32[]':
      return Uint32Array.from(numbers(json, what, 'whole numbers from 0 to 2^32 - 1', (item) => item === item >>> 0))
    case 'i32[]':
      return Int32Array.from(numbers(json, what, 'whole numbers from -2^31 to 2^31 - 1', (item) => item === (item | 0)))
    case 'f32[]':
      return Float32Array.from(numbers(json, what, 'numbers that fit 32 bits', fitsFloat32))
    case 'f64[]':
      return Float64Array.from(numbers(json, what, 'numbers', () => true))
    default:
      return json
  }
}

export function misfit(what: string, expected: string): RpcError {
  return new RpcError('INVALID_ARGUMENT', `${what} must be ${expected}.`)
}

function floatFromJson(json: unknown): unknown {
  return json === 'NaN' || json === 'Infinity' || json === '-Infinity' ? Number(json) : json
}

function fitsFloat32(item: number): boolean {
  return Number.isFinite(Math.fround(item)) === Number.isFinite(item)
}

function numbers(json: unknown, what: string, expected: string, fits: (item: number) => boolean): number[] {
  const items = Array.isArray(json) ? json.map(floatFromJson) : undefined
  if (items?.every((item) => typeof item === 'number' && fits(item))) return items as number[]
  throw misfit(what, `an array of ${expected}`)
}
