// `interpretRead`, unrolled for one plan.
import type { Read } from '../head-reader.js'
import { Program } from '../program.js'
import { RecordBuilder } from '../record-builder.js'
import type { ChoicePlan, Plan, StructPlan } from './plan.js'
import { convertNumber, readEmbedded, readSize, readText, refuseUnknownCase } from './record-parts.js'

/** Returns undefined where code may not be generated. */
export function generateReader(plan: Plan): Read | undefined {
  const program = new ReaderProgram()
  return program.compile(plan.kind === 'struct' ? program.struct(plan) : program.reader(`return ${program.read(plan)}`))
}

class ReaderProgram extends Program {
  /** An expression that reads one value. */
  read(plan: Plan): string {
    switch (plan.kind) {
      case 'scalar': {
        const value = this.call(plan.written.read, 'view', `reader.take(${plan.written.size})`)
        return plan.convert === undefined ? value : this.call(convertNumber, this.constant(plan), value)
      }
      case 'text':
        return this.call(readText, 'reader')
      case 'value':
        return this.call(readEmbedded, 'reader', this.constant(plan))
      case 'optional':
        return `(view.getUint8(reader.take(1)) === 0 ? ${this.fallback(plan.fallback)} : ${this.read(plan.item)})`
      case 'enum': {
        const names = plan.cases.map(({ name, isKnown }) => (isKnown ? name : undefined))
        return `(${this.constant(names)}[index = ${this.size()}] ?? ${this.refuse(plan)})`
      }
      case 'union':
        return `${this.union(plan)}(reader)`
      case 'struct':
        return `${this.struct(plan)}(reader)`
      case 'list':
        return `${this.list(plan.item)}(reader)`
      case 'dict':
        return `${this.dict(plan.item)}(reader)`
    }
  }

  reader(body: string): string {
    return this.function('reader', `const view = reader.view\nlet index, step\n${body}`)
  }

  struct({ written, wanted }: StructPlan): string {
    const fields = written.map(({ name, type }, index) => {
      return `step = ${this.constant(name)}\nvar value${index} = ${this.read(type)}`
    })
    const body = written.length === 0 ? 'reader.take(1)' : this.withStep(fields.join('\n'))
    if (wanted === undefined) return this.reader(body)
    const record = this.record(
      wanted.map(({ name }) => name),
      wanted.map(({ from, fallback }) => (from < 0 ? this.fallback(fallback) : `value${from}`)),
    )
    return this.reader(`${body}\nreader.count(${wanted.length})\nreturn ${record}`)
  }

  private size(): string {
    return this.call(readSize, 'reader')
  }

  private refuse(plan: ChoicePlan): string {
    return this.call(refuseUnknownCase, this.constant(plan), 'index')
  }

  private fallback(fallback: Read | undefined): string {
    return fallback === undefined ? 'undefined' : this.call(fallback, 'reader')
  }

  private union(plan: ChoicePlan): string {
    const branches = plan.cases.map(({ name, isKnown, value }, index) =>
      isKnown ? `case ${index}: return { case: ${this.constant(name)}, value: ${this.read(value as Plan)} }` : '',
    )
    return this.reader(`index = ${this.size()}
      reader.count(2)
      step = 'value'
      ${this.withStep(`switch (index) { ${branches.join('\n')} }`)}
      ${this.refuse(plan)}`)
  }

  private list(item: Plan): string {
    return this.reader(`const length = ${this.size()}
      reader.claim(length)
      const list = new Array(length)
      ${this.withStep(`for (step = 0; step < length; step++) list[step] = ${this.read(item)}`)}
      return list`)
  }

  private dict(item: Plan): string {
    return this.reader(`const size = ${this.size()}
      reader.claim(size)
      const builder = new ${this.constant(RecordBuilder)}()
      for (let left = size; left > 0; left--) {
        step = reader.checkKey(${this.call(readText, 'reader')})
        ${this.withStep(`builder.set(step, ${this.read(item)})`)}
      }
      return builder.record`)
  }
}
