import { ByteView, type RpcError } from '@rdma-rpc/core'
import { paddingAfter } from '../binary.js'
import { BinaryWriter } from '../binary-section.js'
import type { Encoding, MessageSink } from '../encoding.js'
import { cannotSend, describeValue, malformed } from '../faults.js'
import { type FieldType, type FieldTypes, fieldTypes } from './field-types.js'

export interface Field {
  readonly name: string
  readonly type: FieldType
  /** Within the fixed part. */
  readonly offset: number
}

export interface Layout {
  readonly fields: readonly Field[]
  readonly fixedBytes: number
  /** Has every field as an own property, so that assigning to a copy is safe even for `__proto__`. */
  readonly template: Readonly<Record<string, unknown>>
}

export type StructCoder = Pick<Encoding, 'encode' | 'decode'>

export function layOut(declared: readonly (readonly [string, keyof FieldTypes])[]): Layout {
  let fixedBytes = 0
  const fields = declared.map(([name, typeName]): Field => {
    const type: FieldType = fieldTypes[typeName]
    fixedBytes += type.size
    return { name, type, offset: fixedBytes - type.size }
  })
  return { fields, fixedBytes, template: Object.fromEntries(fields.map(({ name }) => [name, null])) }
}

// What follows is shared by the generated coder and the interpreted one.

export function notAnObject(given: unknown): RpcError {
  return cannotSend([], `a struct takes an object, not ${describeValue(given)}.`)
}

export function badField({ name, type }: Field, given: unknown): RpcError {
  return cannotSend([name], `it must be ${type.expects}, not ${describeValue(given)}.`)
}

export function badLength(): RpcError {
  return malformed('its length does not fit its struct')
}

/** Zeroes the bytes up to the next aligned offset of the message at `start`, and returns that offset. */
export function pad({ bytes }: ByteView, start: number, at: number, alignment: number): number {
  const aligned = at + paddingAfter(at - start, alignment)
  for (let index = at; index < aligned; index++) bytes[index] = 0
  return aligned
}

/** For a message so large that its arrays may be borrowed. The values have been checked. */
export function encodeInPieces({ fields, fixedBytes }: Layout, values: readonly unknown[], sink: MessageSink): void {
  const head = new ByteView(Buffer.alloc(fixedBytes))
  const contents = new BinaryWriter()
  for (const [index, { type, offset, name }] of fields.entries()) {
    if (!type.variable) {
      type.write(head.view, offset, values[index])
      continue
    }
    const content = type.content(values[index])
    if (content.length > 0xffffffff) throw cannotSend([name], 'a field must be smaller than 4 GiB.')
    head.view.setUint32(offset, contents.add(content, type.alignment), true)
  }
  contents.commit([head.bytes], sink)
}
