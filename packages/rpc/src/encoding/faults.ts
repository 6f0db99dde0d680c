import { RpcError } from '@rdma-rpc/core'

/** For bytes that no correct encoder writes. */
export function malformed(why: string): RpcError {
  return new RpcError('INVALID_ARGUMENT', `The message is malformed: ${why}.`)
}

export function cutShort(): RpcError {
  return malformed('it ends within a value')
}

const stepsAtEachEnd = 8

/** The step to every item of a list or a dict. */
export const anyIndex = Symbol('any index')

/** A path as JavaScript would spell it, such as `value.users[3]["first name"]`. Its length is bounded. */
export function formatPath(path: readonly PropertyKey[]): string {
  const spell = (steps: readonly PropertyKey[]) => steps.map(formatStep).join('')
  if (path.length <= 2 * stepsAtEachEnd) return `value${spell(path)}`
  return `value${spell(path.slice(0, stepsAtEachEnd))}…${spell(path.slice(-stepsAtEachEnd))}`
}

function formatStep(step: PropertyKey): string {
  if (step === anyIndex) return '[]'
  if (typeof step !== 'string') return `[${shorten(String(step), 40)}]`
  return /^[A-Za-z_$][\w$]{0,39}$/.test(step) ? `.${step}` : `[${JSON.stringify(shorten(step, 40))}]`
}

export function shorten(text: string, length: number): string {
  return text.length <= length ? text : `${text.slice(0, length - 1).replace(/[\ud800-\udbff]$/, '')}…`
}

/** Names a value for an error message. Text and the contents of objects are left out, as they may be secret. */
export function describeValue(given: unknown): string {
  if (given === null || given === undefined || typeof given === 'number' || typeof given === 'boolean') {
    return String(given)
  }
  if (typeof given === 'bigint') return BigInt.asIntN(128, given) === given ? `${given}n` : 'a huge bigint'
  if (typeof given !== 'object') return `a ${typeof given}`
  if (Array.isArray(given) && className(given) === 'Array') return 'an array'
  const name = className(given)
  if (name === 'Object') return 'an object'
  return name ? `an instance of ${shorten(name, 40)}` : 'an object with a prototype of its own'
}

/** By name, so that values from another realm, such as a `vm` context, are recognised. Empty if there is none. */
export function className(object: object): string {
  const prototype = Object.getPrototypeOf(object)
  if (prototype === null) return 'Object'
  const name = Object.hasOwn(prototype, 'constructor') ? prototype.constructor?.name : ''
  return typeof name === 'string' ? name : ''
}
