// Turns JSON into the values of a schema. What needs no conversion is left for the schema itself to check.
import { isRecord } from '@rdma-rpc/core'
import { formatPath, formatType, type StructType, type Type } from '../encoding/index.js'
import { checkKeys, misfit, scalarFromJson } from './json-parts.js'
import { tensorFromJson } from './json-tensors.js'

type Path = readonly PropertyKey[]

/** `what` names the payload in an error. */
export function fromJson(type: Type, json: unknown, what: string, path: Path = []): unknown {
  const child = (inner: Type, member: unknown, step: PropertyKey) => fromJson(inner, member, what, [...path, step])
  const place = () => (path.length === 0 ? what : `${what}: ${formatPath(path)}`)
  switch (type.kind) {
    case 'optional':
      return json === null || json === undefined ? undefined : fromJson(type.item, json, what, path)
    case 'list':
      return Array.isArray(json) ? json.map((item, index) => child(type.item, item, index)) : json
    case 'dict':
      if (!isRecord(json)) return json
      return Object.fromEntries(Object.entries(json).map(([key, item]) => [key, child(type.item, item, key)]))
    case 'struct': {
      const given = fieldsOf(type, json, place)
      return Object.fromEntries(type.members.map(({ name, type }) => [name, child(type, given.get(name), name)]))
    }
    case 'union': {
      if (!isRecord(json)) throw misfit(place(), 'an object with a case and a value')
      checkKeys(json, ['case', 'value'], ['case'], place)
      const chosen = type.members.find(({ name }) => name === json.case)
      return chosen === undefined ? json : { case: chosen.name, value: child(chosen.type, json.value, 'value') }
    }
    case 'tensor':
      return tensorFromJson(json, type.element, place)
    case 'scalar':
      return scalarFromJson(type.name, json, place)
    case 'value':
      if (type.name === 'bytes') return bytesFromJson(json, place())
      return type.array === undefined ? json : arrayFromJson(type.name, new type.array(lengthOf(json)), json, place)
    default:
      return json
  }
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

function fieldsOf(type: StructType, json: unknown, place: () => string): Map<string, unknown> {
  if (!isRecord(json)) throw misfit(place(), `an object with the fields ${formatType(type)}`)
  const known = type.members.map(({ name }) => name)
  const required = type.members.filter(({ type }) => type.kind !== 'optional').map(({ name }) => name)
  checkKeys(json, known, required, place)
  return new Map(Object.entries(json))
}

function lengthOf(json: unknown): number {
  return Array.isArray(json) ? json.length : 0
}

/** A typed array wraps or clamps what it cannot hold, so each element is read back. */
function arrayFromJson(type: string, target: ArrayBufferView, json: unknown, place: () => string): ArrayBufferView {
  const element = type.slice(0, -2)
  const array = target as unknown as unknown[]
  const fits = (given: unknown, index: number): boolean => {
    const item = scalarFromJson(element, given, () => `${place()}[${index}]`)
    if (typeof item !== typeof array[index]) return false
    array[index] = item
    return element.startsWith('f') ? Number.isFinite(array[index]) === Number.isFinite(item) : array[index] === item
  }
  if (Array.isArray(json) && json.every(fits)) return target
  throw misfit(place(), `an array of numbers that each fit ${element}`)
}
