// A description is a type in prefix notation: docs/protocol/schemas.md.
import { RpcError } from '@rdma-rpc/core'
import type { Description } from '../encoding.js'
import type { PayloadDescription } from '../payload.js'
import { fingerprint } from './fingerprint.js'
import { anySideType, leaves } from './leaves.js'
import { isFlat, type Type } from './type.js'

export const maxTokens = 8192
export const maxTypeDepth = 32
export const maxNameLength = 255
/** Of all names together. */
const maxNameCharacters = 65_536

const descriptionLimits =
  `A schema nests at most ${maxTypeDepth} deep, has at most ${maxTokens} names, types and counts, and names of at most ` +
  `${maxNameLength} characters each and ${maxNameCharacters} together`

export function describeType(type: Type): Description {
  switch (type.kind) {
    case 'struct':
    case 'union':
      return [
        type.kind,
        type.members.length,
        ...type.members.flatMap(({ name, type }) => [name, ...describeType(type)]),
      ]
    case 'enum':
      return [type.kind, type.names.length, ...type.names]
    case 'list':
    case 'dict':
    case 'optional':
      return [type.kind, ...describeType(type.item)]
    default:
      return [type.name]
  }
}

export function idOf(type: Type): string {
  if (!isFlat(type)) return `schema:${fingerprint(describeType(type))}`
  return `struct:${fingerprint(type.members.map((member) => [member.name, member.type.name]))}`
}

/** Trusts nothing. Throws RESOURCE_EXHAUSTED past a limit, and INVALID_ARGUMENT for anything else. */
export function parseDescription(description: unknown): Type {
  if (!Array.isArray(description)) throw badDescription('it is no array')
  if (description.length > maxTokens) throw overLimit()
  const parser = new Parser(description)
  const type = parser.type(maxTypeDepth)
  if (parser.at !== description.length) throw badDescription('tokens follow the type')
  return type
}

/** The schema that reflection tells of, if the payload is one. */
export function typeOfPayload({ fields, schema }: PayloadDescription): Type | undefined {
  if (fields !== undefined)
    return { kind: 'struct', members: fields.map(({ name, type }) => ({ name, type: leafNamed(type) })) }
  return schema === undefined ? undefined : parseDescription(schema)
}

/** A later release may add side types, and a reader can step over them. */
function leafNamed(name: string): Type {
  return leaves.get(name) ?? anySideType(name)
}

class Parser {
  at = 0
  private characters = 0

  constructor(private readonly tokens: readonly unknown[]) {}

  type(depthLeft: number): Type {
    const kind = this.name()
    if (kind === 'enum') return { kind, names: this.distinct(1, (name) => name) }
    const isContainer =
      kind === 'struct' || kind === 'union' || kind === 'list' || kind === 'dict' || kind === 'optional'
    if (!isContainer) return leafNamed(kind)
    if (depthLeft === 0) throw overLimit()
    if (kind !== 'struct' && kind !== 'union') return { kind, item: this.type(depthLeft - 1) }
    return {
      kind,
      members: this.distinct(kind === 'union' ? 1 : 0, (name) => ({ name, type: this.type(depthLeft - 1) })),
    }
  }

  /** A count, and that many entries that each start with a name of their own. */
  private distinct<Entry>(atLeast: number, readEntry: (name: string) => Entry): Entry[] {
    const token = this.tokens[this.at++]
    // A peer's MessagePack library may write any integer in 64 bits.
    const count = typeof token === 'bigint' ? Number(token) : token
    if (typeof count !== 'number' || !Number.isInteger(count) || count < atLeast)
      throw badDescription('a count is wrong')
    const entries = new Map<string, Entry>()
    while (entries.size < count) {
      const name = this.name()
      if (entries.has(name)) throw badDescription('a name occurs twice')
      entries.set(name, readEntry(name))
    }
    return [...entries.values()]
  }

  private name(): string {
    const name = this.tokens[this.at++]
    if (typeof name !== 'string') throw badDescription('a name is missing')
    this.characters += name.length
    if (name.length > maxNameLength || this.characters > maxNameCharacters) throw overLimit()
    return name
  }
}

function badDescription(why: string): RpcError {
  return new RpcError('INVALID_ARGUMENT', `The description of a schema is malformed: ${why}.`)
}

function overLimit(): RpcError {
  return new RpcError('RESOURCE_EXHAUSTED', `${descriptionLimits}. Split it up, or use value() for a part of it.`)
}
