// The interpreted reader. It reads what one type wrote as a value of another, which is equal or compatible.
import { describeValue, malformed, shorten } from '../faults.js'
import type { HeadReader, Read } from '../head-reader.js'
import { atStep, unreadable } from '../path-fault.js'
import { RecordBuilder, recordOf } from '../record-builder.js'
import type { NumberType } from './leaves.js'
import { readListLength, readSize, readText } from './record-parts.js'
import { byName, type EnumType, type OptionalType, type StructType, type Type, type UnionType } from './type.js'
import { skipEmbedded } from './value-types.js'

/** `wanted` is undefined within a field that the reader's schema lacks, whose value is then dropped. */
type ReaderOf = (written: Type, wanted: Type | undefined) => Read

const updateAdvice = "Update the receiver's schema."

/** `partOf` makes the readers of the parts within the type. */
export function readerOf(written: Type, wanted: Type | undefined, partOf: ReaderOf = readerOf): Read {
  const { item, fallback } = (wanted ?? {}) as Partial<OptionalType>
  switch (written.kind) {
    case 'struct':
      return structReader(planStruct(written, wanted), partOf)
    case 'list':
      return listReader(partOf(written.item, item))
    case 'dict':
      return dictReader(partOf(written.item, item))
    case 'optional':
      return optionalReader(partOf(written.item, item), fallback)
    case 'enum':
      return enumReader(written, (wanted ?? written) as EnumType)
    case 'union':
      return unionReader(written, wanted as UnionType | undefined, partOf)
    case 'scalar':
    case 'text':
      return (wanted ?? written) === written ? written.read : convertingReader(written.read, wanted as NumberType)
    default:
      return wanted === undefined ? skipEmbedded : (wanted as typeof written).read
  }
}

interface StructPlan {
  /** In their order on the wire. */
  readonly fields: readonly { readonly name: string; readonly written: Type; readonly wanted: Type | undefined }[]
  /** The keys of the object to make, if one is wanted. */
  readonly keys: readonly string[] | undefined
  /** For each key: the index of its field, or else what gives its default. */
  readonly sources: readonly (number | Read | undefined)[]
}

export function planStruct({ members }: StructType, wanted: Type | undefined): StructPlan {
  const types = wanted && byName(wanted as StructType)
  const indexes = new Map(members.map(({ name }, index) => [name, index]))
  return {
    fields: members.map(({ name, type }) => ({ name, written: type, wanted: types?.get(name) })),
    keys: types && [...types.keys()],
    sources: Array.from(types ?? [], ([name, type]) => indexes.get(name) ?? (type as OptionalType).fallback),
  }
}

function structReader({ fields, keys, sources }: StructPlan, partOf: ReaderOf): Read {
  const readers = fields.map(({ name, written, wanted }) => ({ name, read: partOf(written, wanted) }))
  return (reader) => {
    if (readers.length === 0) reader.take(1)
    const values = readers.map(({ name, read }) => atStep(name, read, reader))
    if (keys === undefined) return undefined
    reader.count(keys.length)
    const members = sources.map((source) => (typeof source === 'number' ? values[source] : source?.(reader)))
    return recordOf(keys, members)
  }
}

function listReader(readItem: Read): Read {
  return (reader) => Array.from({ length: readListLength(reader) }, (_, index) => atStep(index, readItem, reader))
}

function optionalReader(readItem: Read, fallback: Read | undefined): Read {
  return (reader) => (reader.view.getUint8(reader.take(1)) === 0 ? fallback?.(reader) : readItem(reader))
}

function dictReader(readItem: Read): Read {
  return (reader) => {
    const builder = new RecordBuilder()
    for (let left = readListLength(reader); left > 0; left--) {
      const key = reader.checkKey(readText(reader))
      builder.set(key, atStep(key, readItem, reader))
    }
    return builder.record
  }
}

/** The reader returns the index of the case. */
function caseReader(names: readonly string[], knownNames: Iterable<string>): (reader: HeadReader) => number {
  const known = new Set(knownNames)
  const isKnown = names.map((name) => known.has(name))
  return (reader) => {
    const index = readSize(reader)
    return isKnown[index] === true ? index : refuseCase(names[index])
  }
}

function enumReader({ names }: EnumType, wanted: EnumType): Read {
  const readCase = caseReader(names, wanted.names)
  return (reader) => names[readCase(reader)]
}

function unionReader(written: UnionType, wanted: UnionType | undefined, partOf: ReaderOf): Read {
  const wantedTypes = wanted && byName(wanted)
  const names = written.members.map(({ name }) => name)
  const readCase = caseReader(names, wantedTypes?.keys() ?? names)
  const readers = written.members.map(({ name, type }) => partOf(type, wantedTypes?.get(name)))
  return (reader) => {
    const index = readCase(reader)
    reader.count(2)
    return { case: names[index], value: atStep('value', readers[index] as Read, reader) }
  }
}

function refuseCase(name: string | undefined): never {
  if (name === undefined) throw malformed('it has a case that its schema lacks')
  throw unreadable(`is the case ${JSON.stringify(shorten(name, 40))}, which its receiver lacks. ${updateAdvice}`)
}

/** For a number that was written as another type. */
function convertingReader(readWritten: Read, { name, accepts, expects }: NumberType): Read {
  const isBig = accepts(0n)
  const isFloat = accepts(0.5)
  return (reader) => {
    const value = readWritten(reader) as number
    // Adding zero makes a float's -0 the integer 0.
    const converted = isBig ? BigInt(value) : isFloat ? value : Number(value) + 0
    // It is rounded as its own sender would round it.
    if (accepts(converted)) return name === 'f32' ? Math.fround(value) : converted
    throw unreadable(`is ${describeValue(value)}, but its receiver takes ${expects}. ${updateAdvice}`)
  }
}
