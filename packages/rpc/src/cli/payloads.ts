import { isRecord, RpcError } from '@rdma-rpc/core'
import {
  bytes,
  type FieldTypes,
  type Payload,
  type PayloadDescription,
  struct,
  value,
  valueEncoding,
} from '../encoding/index.js'
import { bytesFromJson, fieldFromJson, misfit } from './json.js'

/** A payload that is known only from a server's description of it. */
export interface ReflectedPayload {
  readonly payload: Payload
  fromJson(json: unknown, what: string): unknown
}

const codecPrefix = 'codec:'

export function reflectPayload({ encoding, fields }: PayloadDescription): ReflectedPayload {
  if (encoding === valueEncoding.id) return { payload: value(), fromJson: (json) => json }
  if (encoding === bytes().id) return { payload: bytes(), fromJson: bytesFromJson }
  if (fields !== undefined) return reflectStruct(fields)
  if (encoding.startsWith(codecPrefix)) {
    // The codec itself is the server's own code, so its messages pass through as they are.
    const same = (message: Uint8Array): Uint8Array => message
    return { payload: { id: encoding.slice(codecPrefix.length), encode: same, decode: same }, fromJson: bytesFromJson }
  }
  throw new RpcError('UNIMPLEMENTED', `This version of rdma-rpc does not know the encoding ${encoding}. Upgrade it.`)
}

export function formatPayload({ encoding, fields, vendor }: PayloadDescription): string {
  if (fields !== undefined) return `{ ${fields.map(({ name, type }) => `${name}: ${type}`).join(', ')} }`
  if (encoding !== valueEncoding.id) return encoding
  return vendor === undefined ? 'value' : `value<${vendor}>`
}

function reflectStruct(fields: NonNullable<PayloadDescription['fields']>): ReflectedPayload {
  const typeOf = new Map(fields.map(({ name, type }) => [name, type as keyof FieldTypes]))
  const expected = `an object with exactly the fields ${formatPayload({ encoding: 'struct', fields })}`
  return {
    payload: struct(Object.fromEntries(typeOf)),
    fromJson(json, what) {
      if (!isRecord(json) || Object.keys(json).length !== typeOf.size) throw misfit(what, expected)
      const converted = Object.entries(json).map(([name, field]) => {
        const type = typeOf.get(name)
        if (type === undefined) throw misfit(what, expected)
        return [name, fieldFromJson(type, field, `The field ${name}`)]
      })
      return Object.fromEntries(converted)
    },
  }
}
