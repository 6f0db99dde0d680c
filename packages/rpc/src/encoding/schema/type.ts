import { flatLeaves, type Leaf } from './leaves.js'

export interface Member<T = Type> {
  readonly name: string
  readonly type: T
}

export interface StructType {
  readonly kind: 'struct'
  readonly members: readonly Member[]
}

export interface UnionType {
  readonly kind: 'union'
  readonly members: readonly Member[]
}

export interface EnumType {
  readonly kind: 'enum'
  readonly names: readonly string[]
}

export interface CollectionType {
  readonly kind: 'list' | 'dict'
  readonly item: Type
}

export interface OptionalType {
  readonly kind: 'optional'
  readonly item: Type
  /** Gives the default, anew each time. It is the reader's own affair, and no part of a description. */
  readonly fallback?: (() => unknown) | undefined
}

/** A schema as data: one of the program's own, or one that a peer has described. */
export type Type = Leaf | StructType | UnionType | EnumType | CollectionType | OptionalType

export interface FlatType extends StructType {
  readonly members: readonly Member<Leaf>[]
}

/** A payload of such a type has the flat layout. Any other has the record layout. */
export function isFlat(type: Type): type is FlatType {
  return type.kind === 'struct' && type.members.every((member) => flatLeaves.includes(member.type as Leaf))
}

/** As in `{ id: u64, tags: list(string) }`. */
export function formatType(type: Type): string {
  switch (type.kind) {
    case 'struct':
      return formatMembers(type.members)
    case 'union':
      return `oneOf(${formatMembers(type.members)})`
    case 'enum':
      return `oneOf(${type.names.map((name) => JSON.stringify(name)).join(', ')})`
    case 'list':
    case 'dict':
    case 'optional':
      return `${type.kind}(${formatType(type.item)})`
    default:
      return formatName(type.name, /^[\w[\]]+$/)
  }
}

function formatMembers(members: readonly Member[]): string {
  if (members.length === 0) return '{}'
  return `{ ${members.map(({ name, type }) => `${formatName(name, /^[\w$]+$/)}: ${formatType(type)}`).join(', ')} }`
}

function formatName(name: string, plain: RegExp): string {
  return plain.test(name) ? name : JSON.stringify(name)
}
