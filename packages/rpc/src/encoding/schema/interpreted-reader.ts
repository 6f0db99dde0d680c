import { RpcError } from '@rdma-rpc/core'
import { allowance } from '../allowance.js'
import { describeValue, formatPath, malformed, shorten } from '../faults.js'
import { RecordBuilder, recordOf } from '../record-builder.js'
import { advance, type Cursor } from './cursors.js'
import type { ChoicePlan, Plan, ScalarPlan, StructPlan } from './plan.js'

/** Follows a plan step by step. It serves until code is generated or where none may be, and it explains failures. */
export function interpretRead(plan: Plan, cursor: Cursor): unknown {
  return new Interpreter(cursor).read(plan)
}

class Interpreter {
  private readonly path: PropertyKey[] = []

  constructor(private readonly cursor: Cursor) {}

  read(plan: Plan): unknown {
    const { cursor } = this
    switch (plan.kind) {
      case 'scalar':
        return this.scalar(plan)
      case 'text':
        return cursor.text()
      case 'side':
        return cursor.side(plan)
      case 'struct':
        return this.struct(plan)
      case 'enum':
      case 'union':
        return this.choice(plan)
      case 'optional':
        return cursor.view.getUint8(advance(cursor, 1)) === 0 ? plan.fallback?.() : this.read(plan.item)
      case 'list':
        return this.list(plan.item)
      case 'dict':
        return this.dict(plan.item)
    }
  }

  private child(step: PropertyKey, plan: Plan): unknown {
    this.path.push(step)
    const value = this.read(plan)
    this.path.pop()
    return value
  }

  private scalar({ written, wanted, convert }: ScalarPlan): unknown {
    const value = written.read(this.cursor.view, advance(this.cursor, written.size))
    if (convert === undefined) return value
    return convert(value) ?? this.refuse(`is ${describeValue(value)}, but its receiver takes ${wanted.expects}`)
  }

  private struct({ written, wanted }: StructPlan): unknown {
    if (written.length === 0) this.cursor.empty()
    const values = written.map(({ name, type }) => this.child(name, type))
    if (wanted === undefined) return undefined
    allowance.count(wanted.length)
    return recordOf(
      wanted.map(({ name }) => name),
      wanted.map(({ from, fallback }) => (from < 0 ? fallback?.() : values[from])),
    )
  }

  private choice({ cases }: ChoicePlan): unknown {
    const chosen = cases[this.cursor.size()]
    if (chosen === undefined) throw malformed('it has a case that its schema lacks')
    const { name, isKnown, value } = chosen
    if (!isKnown) this.refuse(`is the case ${JSON.stringify(shorten(name, 40))}, which its receiver lacks`)
    if (value === undefined) return name
    allowance.count(2)
    return { case: name, value: this.child('value', value) }
  }

  private list(item: Plan): unknown[] {
    const length = this.cursor.size()
    allowance.claim(length)
    const list = new Array<unknown>(length)
    for (let index = 0; index < length; index++) list[index] = this.child(index, item)
    return list
  }

  private dict(item: Plan): object {
    const size = this.cursor.size()
    allowance.claim(size)
    const builder = new RecordBuilder()
    for (let index = 0; index < size; index++) {
      const key = this.cursor.text()
      builder.set(key, this.child(key, item))
    }
    return builder.record
  }

  private refuse(what: string): never {
    throw new RpcError('INVALID_ARGUMENT', `${formatPath(this.path)} ${what}. Update the receiver's schema.`)
  }
}
