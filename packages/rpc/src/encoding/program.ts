import { within } from './path-fault.js'
import { isOrdinaryKey, recordOf } from './record-builder.js'

/** V8 keeps no more properties than this within an object. */
const maxConstructedKeys = 128

let compiled = 0

/**
 * Source code in the making. It consists of our own text and numbers alone. Everything else, and above all a name that
 * a peer may have chosen, reaches it as a constant.
 */
export class Program {
  private readonly constants = new Map<unknown, string>()
  private readonly declarations: string[] = []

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
    return `try {\n${statements}\n} catch (thrown) { throw ${this.call(within, 'thrown', 'step')} }`
  }

  /** Declares a function, and returns its identifier. */
  function(parameters: string, body: string): string {
    const name = `function${this.declarations.length}`
    this.declarations.push(`const ${name} = function (${parameters}) {\n${body}\n};`)
    return name
  }

  /** An expression for a plain object that has these keys, and the values of these expressions. */
  record(keys: readonly string[], values: readonly string[]): string {
    if (keys.length > maxConstructedKeys || !keys.every(isOrdinaryKey)) {
      return `${this.constant(recordOf)}(${this.constant(keys)}, [${values.join(', ')}])`
    }
    // A constructor is as quick as a literal, and a literal with computed keys takes twice as long.
    const assignments = keys.map((key, index) => `this[${this.constant(key)}] = value${index}`)
    const name = this.function(keys.map((_, index) => `value${index}`).join(', '), assignments.join('\n'))
    this.declarations.push(`${name}.prototype = Object.prototype;`)
    // As with `keepShapeOf`, but only for as long as the code lives.
    this.declarations.push(`${name}.specimen = new ${name}();`)
    return `new ${name}(${values.join(', ')})`
  }

  /** Returns the function of that identifier, or undefined where code may not be generated. */
  compile<F>(entry: string): F | undefined {
    // V8 shares what it has learned between functions of the same source, which would slow down those that look alike.
    const source = `'use strict' // ${compiled++}
      const [${[...this.constants.values()].join(', ')}] = constants;
      ${this.declarations.join('\n')}
      return ${entry}`
    try {
      return new Function('constants', source)([...this.constants.keys()])
    } catch (thrown) {
      if ((thrown as Error).name === 'EvalError') return undefined
      throw thrown
    }
  }
}
