// The schema language at run time. ../../schemas.ts gives it its types.
import { invalid, isRecord, RpcError } from '@rdma-rpc/core'
import { allowance } from '../allowance.js'
import { bytes } from '../bytes.js'
import { builtInEncodingOf, type Codec, codecOf } from '../codec.js'
import type { Description } from '../encoding.js'
import { describeValue, shorten, whyUnsendable } from '../faults.js'
import { value } from '../payload.js'
import { recordOf } from '../record-builder.js'
import { describeType, parseDescription } from './description.js'
import { leaves } from './leaves.js'
import { SchemaEncoding } from './schema-encoding.js'
import { isFlat, type Member, type Type } from './type.js'

export function schemaOf(type: Type): Codec<unknown> {
  return codecOf(new SchemaEncoding(type, checkedDescription(type)))
}

export function structOf(fields: unknown): Codec<unknown> {
  if (!isRecord(fields)) {
    throw invalid(`struct() takes an object such as { id: 'u32', name: 'string' }, not ${describeValue(fields)}.`)
  }
  return schemaOf({ kind: 'struct', members: membersOf(fields, 'The struct field') })
}

export function collectionOf(kind: 'list' | 'dict', item: unknown): Codec<unknown> {
  return schemaOf({ kind, item: typeOf(item, `The item of ${kind}()`) })
}

export function optionalOf(given: unknown, fallback: unknown): Codec<unknown> {
  const item = typeOf(given, 'The value of optional()')
  if (item.kind === 'optional') throw invalid('optional() takes a type that is not optional itself.')
  return schemaOf({ kind: 'optional', item, fallback: fallback === undefined ? undefined : fallbackOf(item, fallback) })
}

export function choiceOf(cases: readonly unknown[]): Codec<unknown> {
  const [first] = cases
  if (
    cases.length === 1 &&
    isRecord(first) &&
    builtInEncodingOf(first) === undefined &&
    Object.keys(first).length > 0
  ) {
    return schemaOf({ kind: 'union', members: membersOf(first, 'The case') })
  }
  if (cases.length === 0 || !cases.every((name) => typeof name === 'string')) {
    throw invalid("oneOf() takes names, as in oneOf('open', 'paid'), or one object that has a type for each case.")
  }
  const repeated = cases.find((name, index) => cases.indexOf(name) < index)
  if (repeated !== undefined) throw invalid(`oneOf() has the case ${JSON.stringify(shorten(repeated, 40))} twice.`)
  return schemaOf({ kind: 'enum', names: cases })
}

function membersOf(members: Record<string, unknown>, what: string): Member[] {
  return Object.entries(members).map(([name, type]) => ({
    name,
    type: typeOf(type, `${what} ${JSON.stringify(name)}`),
  }))
}

function typeOf(given: unknown, what: string): Type {
  const name = given === value() ? 'value' : given === bytes() ? 'bytes' : given
  const encoding = builtInEncodingOf(given)
  const type = typeof name === 'string' ? leaves.get(name) : encoding instanceof SchemaEncoding && encoding.type
  if (type) return type
  const spelled = typeof given === 'string' ? JSON.stringify(shorten(given, 40)) : describeValue(given)
  const names = [...leaves.keys()].filter((leaf) => leaf !== 'value').join(', ')
  const hint =
    Object(given) === given && '~standard' in Object(given) ? ' A Standard Schema can only be a whole payload.' : ''
  throw invalid(
    `${what} has the type ${spelled}. Use one of ${names}, or struct(), list(), dict(), optional(), oneOf() or value().${hint}`,
  )
}

/** Our own schemas keep to the limits that a peer applies. */
function checkedDescription(type: Type): Description | undefined {
  const description = describeType(type)
  try {
    parseDescription(description)
    return description
  } catch (cause) {
    if (isFlat(type)) return undefined
    throw invalid(`The schema is too large. ${(cause as RpcError).message}`)
  }
}

/** The default is sent once to ourselves, which checks it, and gives it the form that a received value has. */
function fallbackOf(type: Type, given: unknown): () => unknown {
  const codec = schemaOf(type)
  let message: Uint8Array
  try {
    message = codec.encode(given)
  } catch (cause) {
    throw new RpcError('INVALID_ARGUMENT', `The default of optional() does not fit: ${whyUnsendable(cause)}`, { cause })
  }
  const fallback = codec.decode(message)
  if (typeof fallback !== 'object') return () => fallback
  return () => {
    allowance.count(message.length)
    return copyOf(fallback)
  }
}

/** As `structuredClone`, but quick for the usual defaults, and a Buffer stays one. */
function copyOf(original: unknown): unknown {
  if (typeof original !== 'object' || original === null) return original
  if (Array.isArray(original)) return original.map(copyOf)
  if (Object.getPrototypeOf(original) !== Object.prototype) {
    return Buffer.isBuffer(original) ? Buffer.from(original) : structuredClone(original)
  }
  return recordOf(Object.keys(original), Object.values(original).map(copyOf))
}
