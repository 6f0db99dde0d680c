// The interpreted reader, unrolled for one plan. It gives up without saying why, and leaves that to the interpreter.
import { allowance } from '../allowance.js'
import { BinaryReader } from '../binary-section.js'
import type { Encoding } from '../encoding.js'
import { Program } from '../program.js'
import { RecordBuilder } from '../record-builder.js'
import { readText } from '../text.js'
import { type Cursor, readFlatArray } from './cursors.js'
import { fixedSizeOf } from './flat-writer.js'
import type { SideType } from './leaves.js'
import type { ChoicePlan, Plan, StructPlan, WantedField } from './plan.js'

export type Reader = (cursor: Cursor) => unknown

/** Returns undefined where code may not be generated. */
export function generateReader(plan: Plan): Reader | undefined {
  const generator = new Generator()
  return generator.program.compile(
    plan.kind === 'struct' ? generator.struct(plan) : generator.reader(`return ${generator.value(plan)}`),
  )
}

/** In the flat layout every offset is known, so it needs no cursor. `interpret` takes over where this gives up. */
export function generateFlatReader(plan: StructPlan, interpret: Encoding['decode']): Encoding['decode'] | undefined {
  const generator = new Generator()
  const { program } = generator
  const message = 'memory, start, end, source'
  const leave = `return ${program.constant(interpret)}(${message})`
  let offset = 0
  const lines = plan.written.map(({ type }, index) => {
    const at = `start + ${offset}`
    const length = `view.getUint32(${at}, true)`
    offset += fixedSizeOf(type.kind === 'scalar' ? type.written : (type as SideType))
    if (type.kind === 'text') {
      return `const length${index} = ${length}
        if (length${index} > end - next) ${leave}
        const value${index} = ${program.constant(readText)}(memory, next, (next += length${index}))`
    }
    if (type.kind !== 'scalar') {
      return `const contents${index} = new ${program.constant(BinaryReader)}(memory, start, next, end, source)
        const value${index} = ${program.constant(readFlatArray)}(contents${index}, ${program.constant(type)}, ${length})
        next = contents${index}.next`
    }
    const value = `${program.constant(type.written.read)}(view, ${at})`
    if (type.convert === undefined) return `const value${index} = ${value}`
    return `const value${index} = ${program.constant(type.convert)}(${value})
      if (value${index} === undefined) ${leave}`
  })
  const body = `let next = start + ${offset}
    if (next > end) ${leave}
    ${program.constant(allowance)}.reset(end - start)
    const view = memory.view
    ${lines.join('\n')}
    if (next !== end) ${leave}
    return ${generator.record(plan.wanted ?? [])}`
  return program.compile(program.function(message, body))
}

class Generator {
  readonly program = new Program()
  private readonly allowance = this.program.constant(allowance)
  private readonly giveUp = this.program.giveUp

  /** An expression that reads one value. */
  value(plan: Plan): string {
    const { program } = this
    switch (plan.kind) {
      case 'scalar': {
        const { read, size } = plan.written
        const value = `${program.constant(read)}(view, (cursor.at += ${size}) - ${size})`
        return plan.convert === undefined ? value : `(${program.constant(plan.convert)}(${value}) ?? ${this.giveUp}())`
      }
      case 'text':
        return 'cursor.text()'
      case 'side':
        return `cursor.side(${program.constant(plan)})`
      case 'optional':
        return `(view.getUint8(cursor.at++) === 0 ? ${this.fallback(plan.fallback)} : ${this.value(plan.item)})`
      case 'enum': {
        const names = plan.cases.map(({ name, isKnown }) => (isKnown ? name : undefined))
        return `(${program.constant(names)}[cursor.size()] ?? ${this.giveUp}())`
      }
      case 'struct':
        return `${this.struct(plan)}(cursor)`
      case 'union':
        return `${this.union(plan)}(cursor)`
      case 'list':
        return `${this.list(plan.item)}(cursor)`
      case 'dict':
        return `${this.dict(plan.item)}(cursor)`
    }
  }

  reader(body: string): string {
    return this.program.function('cursor', `const view = cursor.view\n${body}`)
  }

  // Scalars are read first and checked against the end once, after the last. Whatever lay past it is then dropped.
  struct({ written, wanted }: StructPlan): string {
    const lines = written.map(({ type }, index) => `const value${index} = ${this.value(type)}`)
    if (written.length === 0) lines.push('cursor.empty()')
    lines.push(`if (cursor.at > cursor.end) ${this.giveUp}()`)
    if (wanted !== undefined) {
      lines.push(`${this.allowance}.count(${wanted.length})`, `return ${this.record(wanted)}`)
    }
    return this.reader(lines.join('\n'))
  }

  record(fields: readonly WantedField[]): string {
    return this.program.record(
      fields.map(({ name }) => name),
      fields.map(({ from, fallback }) => (from < 0 ? this.fallback(fallback) : `value${from}`)),
    )
  }

  private fallback(fallback: (() => unknown) | undefined): string {
    return fallback === undefined ? 'undefined' : `${this.program.constant(fallback)}()`
  }

  private union({ cases }: ChoicePlan): string {
    const branches = cases.map(({ name, isKnown, value }, index) =>
      isKnown
        ? `case ${index}: return { case: ${this.program.constant(name)}, value: ${this.value(value as Plan)} }`
        : '',
    )
    return this.reader(`${this.allowance}.count(2)
      switch (cursor.size()) { ${branches.join('\n')} }
      ${this.giveUp}()`)
  }

  private list(item: Plan): string {
    return this.reader(`const length = cursor.size()
      ${this.allowance}.claim(length)
      const list = new Array(length)
      for (let index = 0; index < length; index++) list[index] = ${this.value(item)}
      return list`)
  }

  private dict(item: Plan): string {
    return this.reader(`const size = cursor.size()
      ${this.allowance}.claim(size)
      const builder = new ${this.program.constant(RecordBuilder)}()
      for (let index = 0; index < size; index++) builder.set(cursor.text(), ${this.value(item)})
      return builder.record`)
  }
}
