// Which objects a sender may pass as a struct, and how their fields are read.
import { types } from 'node:util'
import { describeValue } from '../faults.js'
import { unsendable } from '../path-fault.js'
import type { StructType } from './type.js'

type Fields = Record<PropertyKey, unknown>

/** Built-in objects that keep their contents outside their properties. */
const opaqueKinds: readonly ((value: object) => boolean)[] = [
  Array.isArray,
  ArrayBuffer.isView,
  types.isAnyArrayBuffer,
  types.isMap,
  types.isSet,
  types.isWeakMap,
  types.isWeakSet,
  types.isDate,
  types.isRegExp,
  types.isBoxedPrimitive,
]

/** A class instance may be a struct. A promise or a collection may not, since its contents would be lost. */
export function checkStructInput(value: unknown, struct: StructType): asserts value is Fields {
  if (isStructInput(value, struct)) return
  const hint = typeof (value as Fields | undefined)?.then === 'function' ? ' Await it first.' : ''
  throw unsendable(`a struct takes an object, not ${describeValue(value)}.${hint}`)
}

function isStructInput(value: unknown, { members }: StructType): boolean {
  if (typeof value !== 'object' || value === null || typeof (value as Fields).then === 'function') return false
  const isSpecial = Symbol.iterator in value || Symbol.asyncIterator in value
  if (!isSpecial && Object.prototype.toString.call(value) === '[object Object]') return true
  // A vector class may be iterable and still have the fields. A generator or a `Response` has none of them.
  return (
    !opaqueKinds.some((is) => is(value)) && members.some(({ name }) => fieldOf(value as Fields, name) !== undefined)
  )
}

/** What every object inherits, such as `constructor`, counts as absent. */
export function fieldOf(value: Fields, name: string): unknown {
  const field = value[name]
  if (!(name in Object.prototype) || Object.hasOwn(value, name)) return field
  return name === '__proto__' || typeof field === 'function' ? undefined : field
}
