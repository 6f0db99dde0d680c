import { types } from 'node:util'
import { isRecord } from '@rdma-rpc/core'

const identities = new WeakMap<object, number>()
let lastIdentity = 0

/**
 * Returns a text that is the same for equal keys only. Data is compared by its contents, and other objects by identity.
 * JSON would refuse a bigint, and spell every Map or function alike.
 */
export function spellKey(key: unknown): string {
  if (typeof key === 'string') return JSON.stringify(key)
  if (typeof key === 'bigint') return `${key}n`
  if (Object(key) !== key) return String(key)
  if (Array.isArray(key)) return `[${key.map(spellKey).join()}]`
  if (isRecord(key)) return `{${Object.entries(key).map(spellKey).sort().join()}}`
  if (types.isTypedArray(key)) return `${key[Symbol.toStringTag]}(${key.join()})`
  if (types.isDate(key)) return `Date(${key.getTime()})`
  if (!identities.has(key as object)) identities.set(key as object, ++lastIdentity)
  return `#${identities.get(key as object)}`
}
