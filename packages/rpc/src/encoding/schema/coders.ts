// Each layout has an interpreted coder and a generated one. The generated ones are undefined where code may not be
// generated, and they leave every failure to an interpreter, which knows the path.
import { RpcError } from '@rdma-rpc/core'
import { allowance } from '../allowance.js'
import type { Encoding } from '../encoding.js'
import { malformed } from '../faults.js'
import { gaveUp } from '../program.js'
import { FlatCursor, RecordCursor } from './cursors.js'
import { fixedBytesOf, generateFlat, interpretFlat } from './flat-writer.js'
import { generateFlatReader, generateReader } from './generated-reader.js'
import { generateWriter } from './generated-writer.js'
import { interpretRead } from './interpreted-reader.js'
import { interpretWrite } from './interpreted-writer.js'
import type { Plan, StructPlan } from './plan.js'
import { RecordWriter } from './record-writer.js'
import { isFlat, type Type } from './type.js'

export function interpretedEncoder(type: Type): Encoding['encode'] {
  if (isFlat(type)) return (value, sink) => interpretFlat(type, value, sink)
  return (value, sink) => {
    const writer = RecordWriter.take()
    try {
      interpretWrite(type, value, writer, sink)
    } finally {
      writer.release()
    }
  }
}

export function generatedEncoder(type: Type): Encoding['encode'] | undefined {
  if (isFlat(type)) return generateFlat(type)
  const write = generateWriter(type)
  if (write === undefined) return undefined
  const interpret = interpretedEncoder(type)
  return (value, sink) => {
    const writer = RecordWriter.take()
    try {
      write(writer, value)
      return writer.commit(sink)
    } catch (thrown) {
      if (thrown !== gaveUp && !(thrown instanceof RpcError)) throw thrown
    } finally {
      writer.release()
    }
    interpret(value, sink)
  }
}

export function interpretedDecoder(written: Type, plan: Plan): Encoding['decode'] {
  const fixedBytes = isFlat(written) ? fixedBytesOf(written) : undefined
  return (memory, start, end, source) => {
    allowance.reset(end - start)
    const cursor =
      fixedBytes === undefined
        ? new RecordCursor(memory, start, end, source)
        : new FlatCursor(fixedBytes, memory, start, end, source)
    const value = interpretRead(plan, cursor)
    cursor.finish()
    return value
  }
}

export function generatedDecoder(written: Type, plan: Plan): Encoding['decode'] | undefined {
  if (isFlat(written)) return generateFlatReader(plan as StructPlan, interpretedDecoder(written, plan))
  const read = generateReader(plan)
  if (read === undefined) return undefined
  return (memory, start, end, source) => {
    allowance.reset(end - start)
    const cursor = new RecordCursor(memory, start, end, source)
    try {
      const value = read(cursor)
      cursor.finish()
      return value
    } catch (thrown) {
      // A RangeError says that it has read past the end of the memory.
      if (thrown !== gaveUp && !(thrown instanceof RangeError)) throw thrown
    }
    allowance.reset(end - start)
    cursor.rewind()
    interpretRead(plan, cursor)
    throw malformed('it changed while it was being read')
  }
}
