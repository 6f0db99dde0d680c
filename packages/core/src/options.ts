import { invalid } from './errors.js'

type NameOf<Options> = Options extends unknown ? keyof Options : never

/** A record, so that the compiler refuses both a missing name and one that the options do not have. */
export type OptionNames<Options> = Record<NameOf<Options>, true>

export function isRecord(value: unknown): value is Record<string, unknown> {
  if (typeof value !== 'object' || value === null) return false
  const prototype: unknown = Object.getPrototypeOf(value)
  // One step from the root, not Object.prototype itself, so that objects of another realm pass.
  return prototype === Object.prototype || prototype === null || Object.getPrototypeOf(prototype) === null
}

export function checkFlag(name: string, value: unknown): boolean {
  if (typeof value === 'boolean') return value
  throw invalid(`${name} must be true or false.`)
}

function isObject(value: unknown): boolean {
  return typeof value === 'object' && value !== null && !Array.isArray(value)
}

export function checkObject<T extends object>(name: string, value: T): T {
  if (isObject(value)) return value
  throw invalid(`${name} must be an object.`)
}

/** A misspelt `authenticate` must not leave a server open, nor a misspelt `timeoutMs` a call without a deadline. */
export function checkOptionNames<Options extends object>(
  owner: string,
  options: Options,
  names: NoInfer<OptionNames<Options>>,
  tolerated?: Record<string, true>,
): Options {
  if (!isObject(options)) checkObject(`The options of ${owner}`, options)
  for (const name in options) {
    if ((names as Record<string, unknown>)[name] === true || tolerated?.[name] === true) continue
    if (!Object.hasOwn(options, name) || options[name] === undefined) continue
    const known = Object.keys(names).sort().join(', ')
    throw invalid(`${JSON.stringify(name)} is no option of ${owner}. It takes ${known}.`)
  }
  return options
}

/**
 * For the arguments beyond a function's last. JavaScript would drop a schema or a `{ tls }` there without a word.
 * The index that `map` adds is let through.
 */
export function refuseSurplus(owner: string, surplus: readonly unknown[], remedy?: string): void {
  if (surplus.length === 0 || Object(surplus[0]) !== surplus[0]) return
  throw invalid(`${owner} got an argument too many.${remedy === undefined ? '' : ` ${remedy}.`}`)
}
