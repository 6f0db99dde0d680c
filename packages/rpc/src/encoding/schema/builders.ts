// The schema language at run time. ../../schemas.ts gives it its types.
import { invalid, isRecord, RpcError } from '@rdma-rpc/core'
import { builtInEncodingOf, bytes, type Codec, codecOf } from '../codec.js'
import { describeValue, shorten } from '../faults.js'
import type { Read } from '../head-reader.js'
import { whyUnsendable } from '../path-fault.js'
import { value } from '../payload.js'
import { checkType, isDim, maxRank } from '../tensor/tensor.js'
import { parseDescription } from './description.js'
import { leaves } from './leaves.js'
import { SchemaEncoding } from './schema-encoding.js'
import type { Member, Type } from './type.js'
import { tensorFieldType } from './value-types.js'

export function schemaOf(type: Type): Codec<unknown> {
  const encoding = new SchemaEncoding(type)
  try {
    // Our own schemas keep to the limits that a peer applies.
    parseDescription(encoding.description)
  } catch (cause) {
    throw invalid(`The schema is too large. ${(cause as RpcError).message}`)
  }
  return codecOf(encoding)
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

export function tensorOf(options: unknown = {}): Codec<unknown> {
  const example = "{ type: 'float32', dims: [null, 3] }"
  if (!isRecord(options)) throw invalid(`tensor() takes options such as ${example}, not ${describeValue(options)}.`)
  const { type, dims, ...others } = options
  const [other] = Object.keys(others)
  if (other !== undefined) throw invalid(`tensor() has no option ${JSON.stringify(other)}. It takes ${example}.`)
  const lengths = Array.isArray(dims) && dims.length <= maxRank ? [...dims] : undefined
  if (dims !== undefined && !lengths?.every((dim) => dim === null || isDim(dim))) {
    throw invalid(`The dims of tensor() must be an array of at most ${maxRank} whole numbers, or null for any length.`)
  }
  return schemaOf(tensorFieldType(type === undefined ? undefined : checkType(type), lengths))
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
    `${what} has the type ${spelled}. Use one of ${names}, or struct(), list(), dict(), optional(), oneOf(), tensor() or value().${hint}`,
  )
}

/** The default is sent once to ourselves, which checks it, and gives it the form that a received value has. */
function fallbackOf(type: Type, given: unknown): Read {
  const codec = schemaOf(type)
  let message: Uint8Array
  try {
    message = codec.encode(given)
  } catch (cause) {
    throw new RpcError('INVALID_ARGUMENT', `The default of optional() does not fit: ${whyUnsendable(cause)}`, { cause })
  }
  const fallback = codec.decode(message)
  if (typeof fallback !== 'object') return () => fallback
  return (reader) => {
    reader.count(message.length)
    return codec.decode(message)
  }
}
