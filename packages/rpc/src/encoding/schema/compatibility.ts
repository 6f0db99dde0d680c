import { RpcError } from '@rdma-rpc/core'
import { anyIndex, formatPath, shorten } from '../faults.js'
import type { NumberType } from './leaves.js'
import { byName, formatType, type Type } from './type.js'

type Path = readonly PropertyKey[]

/** Throws FAILED_PRECONDITION unless each can read what the other writes. Undefined is a field that one of them lacks. */
export function checkCompatible(written: Type | undefined, wanted: Type | undefined, path: Path = []): void {
  if (written === undefined || wanted === undefined) {
    if ((written ?? wanted)?.kind !== 'optional') throw mismatch(path, written, wanted)
  } else if (!isSameSort(written, wanted)) {
    throw mismatch(path, written, wanted)
  } else if ('item' in written && 'item' in wanted) {
    checkCompatible(written.item, wanted.item, written.kind === 'optional' ? path : [...path, anyIndex])
  } else if ('members' in written && 'members' in wanted) {
    const [theirs, ours] = [byName(written), byName(wanted)]
    for (const name of new Set([...theirs.keys(), ...ours.keys()])) {
      const isInBoth = theirs.has(name) && ours.has(name)
      if (isInBoth || written.kind === 'struct') checkCompatible(theirs.get(name), ours.get(name), [...path, name])
    }
  }
}

function isSameSort(one: Type, other: Type): boolean {
  if ('integers' in one && 'integers' in other) return widens(one, other) || widens(other, one)
  return 'name' in one && 'name' in other ? one.name === other.name : one.kind === other.kind
}

/** Whether `wide` holds every value of `narrow`. */
function widens(narrow: NumberType, wide: NumberType): boolean {
  if (narrow.accepts(0.5) && !wide.accepts(0.5)) return false
  return wide.integers[0] <= narrow.integers[0] && wide.integers[1] >= narrow.integers[1]
}

function mismatch(path: Path, written: Type | undefined, wanted: Type | undefined): RpcError {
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
