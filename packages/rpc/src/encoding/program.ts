import { within } from './path-fault.js'
import { isOrdinaryKey, recordOf } from './record-builder.js'

/** V8 keeps no more properties than this within an object. */
const maxConstructedKeys = 128

let compiled = 0

/**
 * The source code of one function. It consists of our own text and numbers alone. Everything else, and above all a name that
 * a peer may have chosen, reaches it as a constant.
 */
export class Program {
  /** False under `--disallow-code-generation-from-strings`. */
  static readonly isAllowed = mayGenerateCode()
  private readonly constants = new Map<unknown, string>()
  private preamble = ''

  /** Returns the identifier by which the code knows the value. */
  constant(value: unknown): string {
    const name = this.constants.get(value) ?? `constant${this.constants.size}`
    this.constants.set(value, name)
    return name
  }

  /** An expression that calls the function with these expressions. */
  call(callee: (...parameters: never[]) => unknown, ...parameters: string[]): string {
    return `${this.constant(callee)}(${parameters.join(', ')})`
  }

  /** Wraps statements, so that a failure within them has the variable `step` in its path. */
  withStep(statements: string): string {
    return `let step\ntry {\n${statements}\n} catch (thrown) { throw ${this.call(within, 'thrown', 'step')} }`
  }

  /** An expression for a plain object with these keys, and the values of these expressions. A program has one at most. */
  record(keys: readonly string[], values: readonly string[]): string {
    if (keys.length > maxConstructedKeys || !keys.every(isOrdinaryKey)) {
      return `${this.constant(recordOf)}(${this.constant(keys)}, [${values.join(', ')}])`
    }
    // A constructor is as quick as a literal, and a literal with computed keys takes twice as long.
    const parameters = keys.map((_, index) => `value${index}`)
    const assignments = keys.map((key, index) => `this[${this.constant(key)}] = value${index}`)
    this.preamble = `const Record = function (${parameters.join(', ')}) { ${assignments.join('\n')} }
      Record.prototype = Object.prototype`
    // As with `keepShapeOf`, but only for as long as the code lives.
    this.preamble += '\nRecord.specimen = new Record()'
    return `new Record(${values.join(', ')})`
  }

  compile<F>(parameters: string, body: string): F {
    // V8 shares what it has learned between functions of the same source, which would slow down those that look alike.
    const source = `'use strict' // ${compiled++}
      const [${[...this.constants.values()].join(', ')}] = constants;
      ${this.preamble}
      return function (${parameters}) { ${body} }`
    return new Function('constants', source)([...this.constants.keys()])
  }
}

function mayGenerateCode(): boolean {
  try {
    return new Function('return true')()
  } catch {
    return false
  }
}
