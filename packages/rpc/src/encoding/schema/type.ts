import type { Read } from '../head-reader.js'
import { formatDims } from '../tensor/tensor.js'
import type { Leaf } from './leaves.js'
import type { TensorFieldType } from './value-types.js'

export interface Member {
  readonly name: string
  readonly type: Type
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
  readonly fallback?: Read | undefined
}

/** A schema as data: one of the program's own, or one that a peer has described. */
export type Type = Leaf | TensorFieldType | StructType | UnionType | EnumType | CollectionType | OptionalType

export function byName({ members }: StructType | UnionType): Map<string, Type> {
  return new Map(members.map(({ name, type }) => [name, type]))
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
    case 'tensor':
      return `tensor(${[type.element, type.dims && formatDims(type.dims)].filter(Boolean).join(', ')})`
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
