import { isRecord, type RpcError } from '@rdma-rpc/core'
import { maxValues } from '../allowance.js'
import type { MessageSink } from '../encoding.js'
import { cannotSend, describeValue, misfit, shorten } from '../faults.js'
import { textType } from './leaves.js'
import type { RecordWriter } from './record-writer.js'
import { fieldOf, isStructInput } from './struct-input.js'
import type { StructType, Type, UnionType } from './type.js'

/** Walks the type step by step. It serves where code may not be generated, and it explains failures. */
export function interpretWrite(type: Type, value: unknown, writer: RecordWriter, sink: MessageSink): void {
  const interpreter = new Interpreter(writer)
  interpreter.write(type, value)
  writer.commit(sink, ([index, ...within]) => [...(interpreter.sidePaths[index as number] ?? []), ...within])
}

class Interpreter {
  /** Where each side value came from. */
  readonly sidePaths: PropertyKey[][] = []
  private readonly path: PropertyKey[] = []

  constructor(private readonly writer: RecordWriter) {}

  write(type: Type, value: unknown): void {
    const { writer } = this
    if ('accepts' in type && !type.accepts(value)) throw misfit(this.path, type.expects, value)
    switch (type.kind) {
      case 'scalar': {
        const at = writer.advance(type.size)
        type.write(writer.view, at, value)
        break
      }
      case 'text':
        writer.text(value as string)
        break
      case 'side':
        this.sidePaths.push([...this.path])
        writer.side(type, value)
        break
      case 'optional':
        writer.size(value === undefined ? 0 : 1)
        if (value !== undefined) this.write(type.item, value)
        break
      case 'enum':
        this.choose(type.names, value, this.path)
        break
      case 'struct':
        this.struct(type, value)
        break
      case 'union':
        this.union(type, value)
        break
      case 'list':
        this.list(type.item, value)
        break
      case 'dict':
        this.dict(type.item, value)
    }
  }

  private child(step: PropertyKey, type: Type, value: unknown): void {
    this.path.push(step)
    this.write(type, value)
    this.path.pop()
  }

  private choose(names: readonly string[], given: unknown, path: readonly PropertyKey[]): number {
    const index = names.indexOf(given as string)
    if (index >= 0) {
      this.writer.size(index)
      return index
    }
    const choices = shorten(names.map((name) => JSON.stringify(name)).join(', '), 200)
    const other = typeof given === 'string' ? 'another string' : describeValue(given)
    throw cannotSend(path, `it must be one of ${choices}, not ${other}.`)
  }

  private struct({ members }: StructType, value: unknown): void {
    const names = members.map(({ name }) => name)
    if (!isStructInput(value, names)) throw notAnObject(this.path, value)
    if (members.length === 0) this.writer.size(0)
    for (const { name, type } of members) this.child(name, type, fieldOf(value, name))
  }

  private union({ members }: UnionType, value: unknown): void {
    if (typeof value !== 'object' || value === null) throw misfit(this.path, 'an object with a case and a value', value)
    const chosen = value as { case?: unknown; value?: unknown }
    const names = members.map(({ name }) => name)
    const member = members[this.choose(names, chosen.case, [...this.path, 'case'])]
    this.child('value', member?.type as Type, chosen.value)
  }

  private list(item: Type, value: unknown): void {
    if (!Array.isArray(value)) throw misfit(this.path, 'an array', value)
    const { length } = value
    if (length > maxValues) throw cannotSend(this.path, `a message holds at most ${maxValues} values. Use a stream.`)
    this.writer.size(length)
    for (let index = 0; index < length; index++) this.child(index, item, value[index])
  }

  private dict(item: Type, value: unknown): void {
    if (!isRecord(value)) throw misfit(this.path, 'a plain object', value)
    const keys = Object.keys(value)
    this.writer.size(keys.length)
    for (const key of keys) {
      if (!this.writer.text(key)) throw cannotSend([...this.path, key], `its key must be ${textType.expects}.`)
      this.child(key, item, value[key])
    }
  }
}

export function notAnObject(path: readonly PropertyKey[], given: unknown): RpcError {
  const hint = typeof (given as PromiseLike<unknown>)?.then === 'function' ? ' Await it first.' : ''
  return cannotSend(path, `a struct takes an object, not ${describeValue(given)}.${hint}`)
}
