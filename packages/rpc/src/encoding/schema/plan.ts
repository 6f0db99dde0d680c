// A plan says how to read what one schema wrote as a value of another. A writer follows its schema's plan for itself.
import { RpcError } from '@rdma-rpc/core'
import { anyIndex, formatPath, shorten } from '../faults.js'
import type { Read } from '../head-reader.js'
import { type ScalarType, type TextType, textType } from './leaves.js'
import { formatType, type Member, type StructType, type Type } from './type.js'
import type { TensorFieldType, ValueType } from './value-types.js'

export interface ValuePlan {
  readonly kind: 'value'
  readonly type: ValueType | TensorFieldType
  /** False if the reader's schema lacks the field. */
  readonly isWanted: boolean
}

export interface ScalarPlan {
  readonly kind: 'scalar'
  readonly written: ScalarType
  readonly wanted: ScalarType
  /** For different types. Returns undefined for a number that the reader cannot hold. */
  readonly convert: ((value: unknown) => unknown) | undefined
}

export interface StructPlan {
  readonly kind: 'struct'
  /** In their order on the wire. */
  readonly written: readonly Member<Plan>[]
  /** In the reader's order, or undefined if it does not want the struct. */
  readonly wanted: readonly WantedField[] | undefined
}

export interface WantedField {
  readonly name: string
  /** Its index among the written fields, or -1. */
  readonly from: number
  readonly fallback: Read | undefined
}

export interface ChoicePlan {
  readonly kind: 'enum' | 'union'
  /** By the writer's index. */
  readonly cases: readonly { readonly name: string; readonly isKnown: boolean; readonly value?: Plan }[]
}

export type Plan =
  | ScalarPlan
  | TextType
  | ValuePlan
  | StructPlan
  | ChoicePlan
  | { readonly kind: 'list' | 'dict'; readonly item: Plan }
  | { readonly kind: 'optional'; readonly item: Plan; readonly fallback: Read | undefined }

type Path = readonly PropertyKey[]

/**
 * Throws FAILED_PRECONDITION unless the two are compatible, which does not depend on which of them writes.
 * Without `wanted`, the plan steps over the value.
 */
export function planFor(written: Type, wanted: Type | undefined, path: Path = []): Plan {
  if (wanted !== undefined && wanted.kind !== written.kind) throw mismatch(path, written, wanted)
  switch (written.kind) {
    case 'scalar':
      return planScalar(written, (wanted ?? written) as ScalarType, path)
    case 'text':
      return written
    case 'value':
      if (wanted !== undefined && (wanted as ValueType).name !== written.name) throw mismatch(path, written, wanted)
      return { kind: 'value', type: written, isWanted: wanted !== undefined }
    case 'tensor':
      return { kind: 'value', type: (wanted ?? written) as TensorFieldType, isWanted: wanted !== undefined }
    case 'struct':
      return planStruct(written, wanted as StructType | undefined, path)
    case 'enum': {
      const known = new Set(((wanted ?? written) as typeof written).names)
      return { kind: 'enum', cases: written.names.map((name) => ({ name, isKnown: known.has(name) })) }
    }
    case 'union': {
      const known = byName((wanted as typeof written | undefined)?.members ?? [])
      const cases = written.members.map(({ name, type }) => ({
        name,
        isKnown: wanted === undefined || known.has(name),
        value: planFor(type, known.get(name), [...path, name]),
      }))
      return { kind: 'union', cases }
    }
    case 'optional': {
      const { item, fallback } = (wanted ?? {}) as Partial<typeof written>
      return { kind: 'optional', item: planFor(written.item, item, path), fallback }
    }
    default: {
      const item = planFor(written.item, (wanted as typeof written | undefined)?.item, [...path, anyIndex])
      if (wanted !== undefined || written.kind === 'list') return { kind: written.kind, item }
      // On the wire a dict is a list of entries, and nobody needs an object of them.
      const entry = [
        { name: 'key', type: textType },
        { name: 'value', type: item },
      ]
      return { kind: 'list', item: { kind: 'struct', written: entry, wanted: undefined } }
    }
  }
}

function planStruct({ members }: StructType, wanted: StructType | undefined, path: Path): StructPlan {
  const wantedTypes = byName(wanted?.members ?? [])
  const written = members.map(({ name, type }) => {
    const match = wantedTypes.get(name)
    if (wanted !== undefined && match === undefined && type.kind !== 'optional') throw mismatch([...path, name], type)
    return { name, type: planFor(type, match, [...path, name]) }
  })
  const indices = new Map(members.map(({ name }, index) => [name, index]))
  const fields = wanted?.members.map(({ name, type }): WantedField => {
    const from = indices.get(name) ?? -1
    if (type.kind === 'optional') return { name, from, fallback: type.fallback }
    if (from < 0) throw mismatch([...path, name], undefined, type)
    return { name, from, fallback: undefined }
  })
  return { kind: 'struct', written, wanted: fields }
}

function planScalar(written: ScalarType, wanted: ScalarType, path: Path): ScalarPlan {
  if (written === wanted) return { kind: 'scalar', written, wanted, convert: undefined }
  if (!widens(written, wanted) && !widens(wanted, written)) throw mismatch(path, written, wanted)
  return { kind: 'scalar', written, wanted, convert: converterTo(wanted) }
}

/** Whether `wide` holds every value of `narrow`. */
function widens(narrow: ScalarType, wide: ScalarType): boolean {
  if (narrow.integers === undefined || wide.integers === undefined) return false
  if (narrow.accepts(0.5) && !wide.accepts(0.5)) return false
  return wide.integers[0] <= narrow.integers[0] && wide.integers[1] >= narrow.integers[1]
}

function converterTo({ name, accepts }: ScalarType): (value: unknown) => unknown {
  if (accepts(0n)) return (value) => BigInt(value as number)
  // As its own sender would round it.
  if (name === 'f32') return (value) => (accepts(value) ? Math.fround(value as number) : undefined)
  if (name === 'f64') return Number
  return (value) => {
    // Adding zero makes a float's -0 the integer 0.
    const number = Number(value) + 0
    return accepts(number) ? number : undefined
  }
}

function byName(members: readonly Member[]): Map<string, Type> {
  return new Map(members.map(({ name, type }) => [name, type]))
}

function mismatch(path: Path, written: Type | undefined, wanted?: Type): RpcError {
  const spell = (type: Type | undefined) => (type === undefined ? 'missing' : shorten(formatType(type), 200))
  const remedy =
    written === undefined || wanted === undefined
      ? 'Only an optional() field may be added or removed.'
      : 'Only a number may change its type, to a wider one. Add an optional() field of another name instead.'
  return new RpcError(
    'FAILED_PRECONDITION',
    `${formatPath(path)} is ${spell(written)} for its sender, but ${spell(wanted)} for its receiver. ${remedy}`,
  )
}
