// The interpreted writer: each part of a type becomes a function, which calls those of the parts within it.
import { isRecord } from '@rdma-rpc/core'
import { describeValue, shorten } from '../faults.js'
import type { HeadWriter, Write } from '../head-writer.js'
import { atStep, misfit, unsendable } from '../path-fault.js'
import { openList, writeKey, writeSize } from './record-parts.js'
import { checkStructInput, fieldOf } from './struct-input.js'
import type { StructType, Type, UnionType } from './type.js'

type WriterOf = (type: Type) => Write

/** `partOf` makes the writers of the parts within the type. */
export function writerOf(type: Type, partOf: WriterOf = writerOf): Write {
  switch (type.kind) {
    case 'struct':
      return structWriter(type, partOf)
    case 'list':
      return listWriter(partOf(type.item))
    case 'dict':
      return dictWriter(partOf(type.item))
    case 'optional':
      return optionalWriter(partOf(type.item))
    case 'enum':
      return caseWriter(type.names)
    case 'union':
      return unionWriter(type, partOf)
    default:
      return type.write
  }
}

function structWriter(struct: StructType, partOf: WriterOf): Write {
  const fields = struct.members.map(({ name, type }) => ({ name, write: partOf(type) }))
  return (writer, value) => {
    checkStructInput(value, struct)
    // Every value takes a byte, so that the work for a list stays in proportion to its bytes.
    if (fields.length === 0) writer.byte(0)
    for (const { name, write } of fields) atStep(name, write, writer, fieldOf(value, name))
  }
}

function listWriter(writeItem: Write): Write {
  return (writer, value) => {
    const length = openList(writer, value)
    for (let index = 0; index < length; index++) atStep(index, writeItem, writer, (value as unknown[])[index])
  }
}

function dictWriter(writeItem: Write): Write {
  return (writer, value) => {
    if (!isRecord(value)) throw misfit('a plain object', value)
    const keys = Object.keys(value)
    openList(writer, keys)
    for (const key of keys) {
      atStep(key, writeKey, writer, key)
      atStep(key, writeItem, writer, value[key])
    }
  }
}

function optionalWriter(writeItem: Write): Write {
  return (writer, value) => {
    writer.byte(value === undefined ? 0 : 1)
    if (value !== undefined) writeItem(writer, value)
  }
}

/** The writer returns the index of the case. */
function caseWriter(names: readonly string[]): (writer: HeadWriter, given: unknown) => number {
  const indexes = new Map<unknown, number>(names.map((name, index) => [name, index]))
  return (writer, given) => {
    const index = indexes.get(given) ?? refuseCase(names, given)
    writeSize(writer, index)
    return index
  }
}

function unionWriter({ members }: UnionType, partOf: WriterOf): Write {
  const writeCase = caseWriter(members.map(({ name }) => name))
  const writers = members.map(({ type }) => partOf(type))
  return (writer, value) => {
    if (typeof value !== 'object' || value === null) throw misfit('an object with a case and a value', value)
    const index = atStep('case', writeCase, writer, (value as { case?: unknown }).case)
    atStep('value', writers[index] as Write, writer, (value as { value?: unknown }).value)
  }
}

function refuseCase(names: readonly string[], given: unknown): never {
  const choices = shorten(names.map((name) => JSON.stringify(name)).join(', '), 200)
  const other = typeof given === 'string' ? 'another string' : describeValue(given)
  throw unsendable(`it must be one of ${choices}, not ${other}.`)
}
