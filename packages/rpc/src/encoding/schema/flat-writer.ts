// The flat layout's size is known before a byte is written, so a small message goes straight into the send buffer.
import { ByteView } from '@rdma-rpc/core'
import { bytesOf, paddingAfter } from '../binary.js'
import { BinaryWriter } from '../binary-section.js'
import type { Encoding, MessageSink } from '../encoding.js'
import { cannotSend, misfit } from '../faults.js'
import { Program } from '../program.js'
import { textBound, writeText } from '../text.js'
import { notAnObject } from './interpreted-writer.js'
import type { Leaf } from './leaves.js'
import { fieldOf, fieldSource, isStructInput, structInputSource } from './struct-input.js'
import type { FlatType } from './type.js'

const lengthBytes = 4

export const fixedSizeOf = (type: Leaf): number => (type.kind === 'scalar' ? type.size : lengthBytes)
const alignmentOf = (type: Leaf): number => (type.kind === 'side' && type.array?.BYTES_PER_ELEMENT) || 1

export function fixedBytesOf({ members }: FlatType): number {
  return members.reduce((total, { type }) => total + fixedSizeOf(type), 0)
}

/** For a message of any size, and to explain a failure. */
export function interpretFlat(type: FlatType, value: unknown, sink: MessageSink): void {
  const names = type.members.map(({ name }) => name)
  if (!isStructInput(value, names)) throw notAnObject([], value)
  // Every getter has run before anything is checked, so none can undo a check.
  writeFields(
    type,
    names.map((name) => fieldOf(value, name)),
    sink,
  )
}

function writeFields(flat: FlatType, values: readonly unknown[], sink: MessageSink): void {
  const head = new ByteView(Buffer.allocUnsafe(fixedBytesOf(flat)))
  const contents = new BinaryWriter()
  let offset = 0
  for (const [index, { name, type }] of flat.members.entries()) {
    const value = values[index]
    if (!type.accepts(value)) throw misfit([name], type.expects, value)
    if (type.kind === 'scalar') type.write(head.view, offset, value)
    else {
      const content = typeof value === 'string' ? Buffer.from(value) : bytesOf(value as ArrayBufferView)
      if (content.length > 0xffffffff) throw cannotSend([name], 'a field must be smaller than 4 GiB.')
      head.view.setUint32(offset, contents.add(content, alignmentOf(type)), true)
    }
    offset += fixedSizeOf(type)
  }
  contents.commit([head.bytes], sink)
}

/** Returns undefined where code may not be generated. */
export function generateFlat(flat: FlatType): Encoding['encode'] | undefined {
  const program = new Program()
  const fixedBytes = fixedBytesOf(flat)
  const reads: string[] = []
  const checks: string[] = []
  const bounds = [`${fixedBytes}`]
  const writes: string[] = []
  let offset = 0
  for (const [index, { name, type }] of flat.members.entries()) {
    const field = `field${index}`
    reads.push(`const ${field} = ${fieldSource(program, name)}`)
    checks.push(`${program.constant(type.accepts)}(${field})`)
    if (type.kind === 'scalar') writes.push(`${program.constant(type.write)}(view, start + ${offset}, ${field})`)
    else {
      const isText = type.kind === 'text'
      bounds.push(
        isText ? `${program.constant(textBound)}(${field})` : `${alignmentOf(type) - 1} + ${field}.byteLength`,
      )
      writes.push(`from = ${isText ? 'at' : `${program.constant(pad)}(memory, start, at, ${alignmentOf(type)})`}
        at = ${program.constant(isText ? writeText : writeArray)}(memory, from, ${field})
        view.setUint32(start + ${offset}, at - from, true)`)
    }
    offset += fixedSizeOf(type)
  }
  const type = program.constant(flat)
  const names = flat.members.map(({ name }) => name)
  const body = `if (!${structInputSource(program, names)}) return ${program.constant(interpretFlat)}(${type}, value, sink)
    ${reads.join('\n')}
    const bound = ${checks.join(' && ') || true} ? ${bounds.join(' + ')} : Infinity
    if (bound > 65536) {
      return ${program.constant(writeFields)}(${type}, [${reads.map((_, index) => `field${index}`).join(', ')}], sink)
    }
    const start = sink.reserve(bound)
    const memory = sink.memory
    const view = memory.view
    let at = start + ${fixedBytes}
    let from = 0
    ${writes.join('\n')}
    sink.commit(at)`
  return program.compile(program.function('value, sink', body))
}

/** Zeroes the bytes up to the next aligned offset of the message at `start`, and returns that offset. */
function pad({ bytes }: ByteView, start: number, at: number, alignment: number): number {
  const aligned = at + paddingAfter(at - start, alignment)
  for (let index = at; index < aligned; index++) bytes[index] = 0
  return aligned
}

function writeArray({ bytes }: ByteView, at: number, array: ArrayBufferView): number {
  bytes.set(array instanceof Uint8Array ? array : bytesOf(array), at)
  return at + array.byteLength
}
