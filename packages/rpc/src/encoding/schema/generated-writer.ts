// `interpretWrite`, unrolled for one plan.
import { isRecord } from '@rdma-rpc/core'
import type { Write } from '../head-writer.js'
import { misfit } from '../path-fault.js'
import { Program } from '../program.js'
import type { ChoicePlan, Plan, StructPlan } from './plan.js'
import { refuseCase, writeEmbedded, writeKey, writeSize, writeText } from './record-parts.js'
import { checkStructInput, fieldOf } from './struct-input.js'

/** Up to here comparing with each name beats a lookup. */
const maxComparedCases = 8

/** Returns undefined where code may not be generated. */
export function generateWriter(plan: Plan): Write | undefined {
  const program = new WriterProgram()
  return program.compile(plan.kind === 'struct' ? program.struct(plan) : program.writer(program.write(plan, 'value')))
}

/** `at = writer.advance(bytes)`, spelled out: V8 inlines only so many calls into one function. */
function advance(bytes: number): string {
  return `at = writer.at
    if (at + ${bytes} > writer.capacity) writer.room(${bytes})
    writer.at = at + ${bytes}`
}

class WriterProgram extends Program {
  /** Statements that write the variable `value`. */
  write(plan: Plan, value: string): string {
    switch (plan.kind) {
      case 'scalar': {
        const { accepts, expects, size, write } = plan.written
        return `${this.require(this.call(accepts, value), expects, value)}
          ${advance(size)}
          ${this.call(write, 'writer.view', 'at', value)}`
      }
      case 'text':
        return this.call(writeText, 'writer', value)
      case 'value':
        return this.call(writeEmbedded, 'writer', this.constant(plan), value)
      case 'optional':
        return `${advance(1)}
          writer.view.setUint8(at, Number(${value} !== undefined))
          if (${value} !== undefined) { ${this.write(plan.item, value)} }`
      case 'enum':
        return this.call(writeSize, 'writer', this.indexOf(plan, value))
      case 'union':
        return `${this.union(plan)}(writer, ${value})`
      case 'struct':
        return `${this.struct(plan)}(writer, ${value})`
      case 'list':
        return `${this.list(plan.item)}(writer, ${value})`
      case 'dict':
        return `${this.dict(plan.item)}(writer, ${value})`
    }
  }

  writer(body: string): string {
    return this.function('writer, value', `let at, step\n${body}`)
  }

  struct(plan: StructPlan): string {
    const fields = plan.written.map(({ name, type }, index) => {
      const key = this.constant(name)
      return `step = ${key}
        const field${index} = ${name in Object.prototype ? this.call(fieldOf, 'value', key) : `value[${key}]`}
        ${this.write(type, `field${index}`)}`
    })
    // A plain object passes without a call.
    return this.writer(`if (value?.constructor !== Object || value.then !== undefined) {
        ${this.call(checkStructInput, 'value', this.constant(plan))}
      }
      ${this.withStep(fields.join('\n') || 'writer.byte(0)')}`)
  }

  private require(condition: string, expects: string, value = 'value'): string {
    return `if (!(${condition})) throw ${this.call(misfit, this.constant(expects), value)}`
  }

  private indexOf(plan: ChoicePlan, value: string): string {
    const names = plan.cases.map(({ name }) => name)
    const refuse = this.call(refuseCase, this.constant(plan), value)
    if (names.length > maxComparedCases) {
      return `${this.constant(new Map(names.map((name, index) => [name, index])))}.get(${value}) ?? ${refuse}`
    }
    return names.map((name, index) => `${value} === ${this.constant(name)} ? ${index} : `).join('') + refuse
  }

  private union(plan: ChoicePlan): string {
    const branches = plan.cases.map(({ value }, index) => `case ${index}: ${this.write(value as Plan, 'inner')}\nbreak`)
    return this.writer(`${this.require("typeof value === 'object' && value !== null", 'an object with a case and a value')}
      ${this.withStep(`step = 'case'
        const name = value.case
        const index = ${this.indexOf(plan, 'name')}
        ${this.call(writeSize, 'writer', 'index')}
        step = 'value'
        const inner = value.value
        switch (index) { ${branches.join('\n')} }`)}`)
  }

  private list(item: Plan): string {
    return this.writer(`${this.require('Array.isArray(value)', 'an array')}
      const length = value.length
      writer.count(length)
      ${this.call(writeSize, 'writer', 'length')}
      ${this.withStep(`for (step = 0; step < length; step++) {
        const item = value[step]
        ${this.write(item, 'item')}
      }`)}`)
  }

  private dict(item: Plan): string {
    return this.writer(`${this.require(this.call(isRecord, 'value'), 'a plain object')}
      const keys = Object.keys(value)
      writer.count(keys.length)
      ${this.call(writeSize, 'writer', 'keys.length')}
      ${this.withStep(`for (step of keys) {
        ${this.call(writeKey, 'writer', 'step')}
        const item = value[step]
        ${this.write(item, 'item')}
      }`)}`)
  }
}
