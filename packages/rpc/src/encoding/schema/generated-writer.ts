// The interpreted writer, unrolled for one type. It gives up without saying why, and leaves that to the interpreter.
import { isRecord } from '@rdma-rpc/core'
import { maxValues } from '../allowance.js'
import { Program } from '../program.js'
import type { RecordWriter } from './record-writer.js'
import { fieldSource, structInputSource } from './struct-input.js'
import type { Member, Type } from './type.js'

export type Writer = (writer: RecordWriter, value: unknown) => void

/** Returns undefined where code may not be generated. */
export function generateWriter(type: Type): Writer | undefined {
  const generator = new Generator()
  return generator.program.compile(generator.writer(generator.write(type, 'value')))
}

class Generator {
  readonly program = new Program()

  /** Statements that write the variable `value`. */
  write(type: Type, value: string): string {
    const { program } = this
    switch (type.kind) {
      case 'scalar':
        return `${this.require(`${program.constant(type.accepts)}(${value})`)}
          if ((writer.at += ${type.size}) > writer.capacity) writer.grow()
          ${program.constant(type.write)}(writer.view, writer.at - ${type.size}, ${value})`
      case 'text':
        return this.require(`typeof ${value} === 'string' && writer.text(${value})`)
      case 'side':
        return `${this.require(`${program.constant(type.accepts)}(${value})`)}
          writer.side(${program.constant(type)}, ${value})`
      case 'optional':
        return `if (++writer.at > writer.capacity) writer.grow()
          writer.view.setUint8(writer.at - 1, Number(${value} !== undefined))
          if (${value} !== undefined) { ${this.write(type.item, value)} }`
      case 'enum':
        return `writer.size(${this.indexOf(type.names, value)})`
      case 'struct':
        return `${this.struct(type.members)}(writer, ${value})`
      case 'union':
        return `${this.union(type.members)}(writer, ${value})`
      case 'list':
        return `${this.list(type.item)}(writer, ${value})`
      case 'dict':
        return `${this.dict(type.item)}(writer, ${value})`
    }
  }

  writer(body: string): string {
    return this.program.function('writer, value', body)
  }

  private require(condition: string): string {
    return `if (!(${condition})) ${this.program.giveUp}()`
  }

  private indexOf(names: readonly string[], value: string): string {
    const { program } = this
    // A few comparisons beat a lookup.
    if (names.length <= 8) {
      const tests = names.map((name, index) => `${value} === ${program.constant(name)} ? ${index} : `)
      return `${tests.join('')}${program.giveUp}()`
    }
    return `${program.constant(new Map(names.map((name, index) => [name, index])))}.get(${value}) ?? ${program.giveUp}()`
  }

  private struct(members: readonly Member[]): string {
    const fields = members.map(
      ({ name, type }, index) => `const field${index} = ${fieldSource(this.program, name)}
        ${this.write(type, `field${index}`)}`,
    )
    const names = members.map(({ name }) => name)
    return this.writer(`${this.require(structInputSource(this.program, names))}
      ${fields.join('\n') || 'writer.size(0)'}`)
  }

  private union(members: readonly Member[]): string {
    const names = members.map(({ name }) => name)
    return this.writer(`${this.require("typeof value === 'object' && value !== null")}
      const name = value.case
      const index = ${this.indexOf(names, 'name')}
      const inner = value.value
      writer.size(index)
      switch (index) { ${members.map(({ type }, index) => `case ${index}: ${this.write(type, 'inner')}\nbreak`).join('\n')} }`)
  }

  private list(item: Type): string {
    return this.writer(`${this.require('Array.isArray(value)')}
      const length = value.length
      ${this.require(`length <= ${maxValues}`)}
      writer.size(length)
      for (let index = 0; index < length; index++) {
        const item = value[index]
        ${this.write(item, 'item')}
      }`)
  }

  private dict(item: Type): string {
    return this.writer(`${this.require(`${this.program.constant(isRecord)}(value)`)}
      const keys = Object.keys(value)
      writer.size(keys.length)
      for (const key of keys) {
        ${this.require('writer.text(key)')}
        const item = value[key]
        ${this.write(item, 'item')}
      }`)
  }
}
