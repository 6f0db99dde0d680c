// A description is a type in prefix notation: docs/protocol/encodings.md.
import { builtins, RpcError } from '@rdma-rpc/core'
import type { Description } from '../encoding.js'
import type { PayloadDescription } from '../payload.js'
import { isTensorType } from '../tensor/element-types.js'
import { isDim, maxRank } from '../tensor/tensor.js'
import { leaves } from './leaves.js'
import type { Type } from './type.js'
import { anyValueType, tensorFieldType } from './value-types.js'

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
    case 'tensor':
      return [type.kind, type.element ?? 'any', type.dims?.length ?? -1, ...(type.dims ?? []).map((dim) => dim ?? -1)]
    default:
      return [type.name]
  }
}

export function idOf(description: Description): string {
  // JSON.stringify gets no array, since it would obey a `toJSON` that any library may have put on a prototype.
  const json = `[${description.map((token) => JSON.stringify(token)).join(',')}]`
  return `schema:${builtins.crypto.createHash('sha256').update(json).digest('hex').slice(0, 16)}`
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
export function typeOfPayload({ schema }: PayloadDescription): Type | undefined {
  return schema === undefined ? undefined : parseDescription(schema)
}

class Parser {
  at = 0
  private characters = 0

  constructor(private readonly tokens: readonly unknown[]) {}

  type(depthLeft: number): Type {
    const kind = this.name()
    if (kind === 'enum') return { kind, names: this.distinct(1, (name) => name) }
    if (kind === 'tensor') return this.tensor()
    const isContainer =
      kind === 'struct' || kind === 'union' || kind === 'list' || kind === 'dict' || kind === 'optional'
    // A later release may add value types, and a reader can skip them.
    if (!isContainer) return leaves.get(kind) ?? anyValueType(kind)
    if (depthLeft === 0) throw overLimit()
    if (kind !== 'struct' && kind !== 'union') return { kind, item: this.type(depthLeft - 1) }
    return {
      kind,
      members: this.distinct(kind === 'union' ? 1 : 0, (name) => ({ name, type: this.type(depthLeft - 1) })),
    }
  }

  private tensor(): Type {
    const element = this.name()
    const rank = this.dim()
    if ((element !== 'any' && !isTensorType(element)) || (rank ?? 0) > maxRank)
      throw badDescription('a tensor is wrong')
    const dims = rank === null ? undefined : Array.from({ length: rank }, () => this.dim())
    return tensorFieldType(element === 'any' ? undefined : element, dims)
  }

  private dim(): number | null {
    const token = this.tokens[this.at++]
    if (token !== -1 && !isDim(token)) throw badDescription('a dimension is wrong')
    return token === -1 ? null : token
  }

  /** A count, and that many entries that each start with a name of their own. */
  private distinct<Entry>(atLeast: number, readEntry: (name: string) => Entry): Entry[] {
    const count = this.tokens[this.at++]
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
