// Which objects a sender may pass as a struct, and how their fields are read.
import { types } from 'node:util'
import type { Program } from '../program.js'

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
export function isStructInput(value: unknown, names: readonly string[]): value is Fields {
  if (typeof value !== 'object' || value === null || typeof (value as Fields).then === 'function') return false
  const isSpecial = Symbol.iterator in value || Symbol.asyncIterator in value
  if (!isSpecial && Object.prototype.toString.call(value) === '[object Object]') return true
  // A vector class may be iterable and still have the fields. A generator or a `Response` has none of them.
  return !opaqueKinds.some((is) => is(value)) && names.some((name) => fieldOf(value as Fields, name) !== undefined)
}

/** What every object inherits, such as `constructor`, counts as absent. */
export function fieldOf(value: Fields, name: string): unknown {
  const field = value[name]
  if (!(name in Object.prototype) || Object.hasOwn(value, name)) return field
  return name === '__proto__' || typeof field === 'function' ? undefined : field
}

/** `isStructInput(value)` as an expression, which settles a plain object without a call. */
export function structInputSource(program: Program, names: readonly string[]): string {
  return `(value?.constructor === Object && value.then === undefined ||
    ${program.constant(isStructInput)}(value, ${program.constant(names)}))`
}

/** `fieldOf(value, name)` as an expression. */
export function fieldSource(program: Program, name: string): string {
  const key = program.constant(name)
  return name in Object.prototype ? `${program.constant(fieldOf)}(value, ${key})` : `value[${key}]`
}
