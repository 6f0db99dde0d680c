// Follows a plan step by step. It serves where code may not be generated, and until a peer's schema has earned its code.
import { isRecord } from '@rdma-rpc/core'
import type { HeadReader } from '../head-reader.js'
import type { HeadWriter } from '../head-writer.js'
import { misfit, within } from '../path-fault.js'
import { RecordBuilder, recordOf } from '../record-builder.js'
import type { ChoicePlan, Plan, StructPlan } from './plan.js'
import {
  convertNumber,
  readEmbedded,
  readSize,
  readText,
  refuseCase,
  refuseUnknownCase,
  writeEmbedded,
  writeKey,
  writeSize,
  writeText,
} from './record-parts.js'
import { checkStructInput, fieldOf } from './struct-input.js'

/** Runs a step within a container, which a failure then has in its path. */
function at<Result>(step: PropertyKey, run: () => Result): Result {
  try {
    return run()
  } catch (thrown) {
    throw within(thrown, step)
  }
}

export function interpretWrite(plan: Plan, writer: HeadWriter, value: unknown): void {
  switch (plan.kind) {
    case 'scalar': {
      const { accepts, expects, size, write } = plan.written
      if (!accepts(value)) throw misfit(expects, value)
      const offset = writer.advance(size)
      write(writer.view, offset, value)
      break
    }
    case 'text':
      writeText(writer, value)
      break
    case 'value':
      writeEmbedded(writer, plan, value)
      break
    case 'optional':
      writer.byte(Number(value !== undefined))
      if (value !== undefined) interpretWrite(plan.item, writer, value)
      break
    case 'enum':
      writeCase(plan, writer, value)
      break
    case 'union':
      writeUnion(plan, writer, value)
      break
    case 'struct':
      writeStruct(plan, writer, value)
      break
    case 'list':
      writeList(plan.item, writer, value)
      break
    case 'dict':
      writeDict(plan.item, writer, value)
  }
}

function writeCase(plan: ChoicePlan, writer: HeadWriter, given: unknown): Plan | undefined {
  const index = plan.cases.findIndex(({ name }) => name === given)
  if (index < 0) refuseCase(plan, given)
  writeSize(writer, index)
  return plan.cases[index]?.value
}

function writeUnion(plan: ChoicePlan, writer: HeadWriter, value: unknown): void {
  if (typeof value !== 'object' || value === null) throw misfit('an object with a case and a value', value)
  const chosen = at('case', () => writeCase(plan, writer, Reflect.get(value, 'case')))
  at('value', () => interpretWrite(chosen as Plan, writer, Reflect.get(value, 'value')))
}

function writeStruct(plan: StructPlan, writer: HeadWriter, value: unknown): void {
  checkStructInput(value, plan)
  if (plan.written.length === 0) writer.byte(0)
  for (const { name, type } of plan.written) at(name, () => interpretWrite(type, writer, fieldOf(value, name)))
}

function writeList(item: Plan, writer: HeadWriter, value: unknown): void {
  if (!Array.isArray(value)) throw misfit('an array', value)
  const { length } = value
  writer.count(length)
  writeSize(writer, length)
  for (let index = 0; index < length; index++) at(index, () => interpretWrite(item, writer, value[index]))
}

function writeDict(item: Plan, writer: HeadWriter, value: unknown): void {
  if (!isRecord(value)) throw misfit('a plain object', value)
  const keys = Object.keys(value)
  writer.count(keys.length)
  writeSize(writer, keys.length)
  for (const key of keys) {
    at(key, () => {
      writeKey(writer, key)
      interpretWrite(item, writer, value[key])
    })
  }
}

export function interpretRead(plan: Plan, reader: HeadReader): unknown {
  switch (plan.kind) {
    case 'scalar': {
      const value = plan.written.read(reader.view, reader.take(plan.written.size))
      return plan.convert === undefined ? value : convertNumber(plan, value)
    }
    case 'text':
      return readText(reader)
    case 'value':
      return readEmbedded(reader, plan)
    case 'optional':
      return reader.view.getUint8(reader.take(1)) === 0 ? plan.fallback?.(reader) : interpretRead(plan.item, reader)
    case 'enum':
    case 'union':
      return readChoice(plan, reader)
    case 'struct':
      return readStruct(plan, reader)
    case 'list':
      return readList(plan.item, reader)
    case 'dict':
      return readDict(plan.item, reader)
  }
}

function readChoice(plan: ChoicePlan, reader: HeadReader): unknown {
  const index = readSize(reader)
  const chosen = plan.cases[index]
  if (!chosen?.isKnown) refuseUnknownCase(plan, index)
  const { name, value } = chosen
  if (value === undefined) return name
  reader.count(2)
  return { case: name, value: at('value', () => interpretRead(value, reader)) }
}

function readStruct({ written, wanted }: StructPlan, reader: HeadReader): unknown {
  // Every value takes a byte, so that the work for a list stays in proportion to its bytes.
  if (written.length === 0) reader.take(1)
  const values = written.map(({ name, type }) => at(name, () => interpretRead(type, reader)))
  if (wanted === undefined) return undefined
  reader.count(wanted.length)
  return recordOf(
    wanted.map(({ name }) => name),
    wanted.map(({ from, fallback }) => (from < 0 ? fallback?.(reader) : values[from])),
  )
}

function readList(item: Plan, reader: HeadReader): unknown[] {
  const length = readSize(reader)
  reader.claim(length)
  return Array.from({ length }, (_, index) => at(index, () => interpretRead(item, reader)))
}

function readDict(item: Plan, reader: HeadReader): object {
  const size = readSize(reader)
  reader.claim(size)
  const builder = new RecordBuilder()
  for (let index = 0; index < size; index++) {
    const key = reader.checkKey(readText(reader))
    at(key, () => builder.set(key, interpretRead(item, reader)))
  }
  return builder.record
}
