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

/** Declares each option once, as a function that checks it and returns its setting. One that is left out is undefined. */
export type OptionTable<Options> = {
  [Name in keyof Required<Options>]: (name: string, value: Options[Name]) => unknown
}
type AnyTable = Record<string, (name: string, value: never) => unknown>
export type SettingsOf<Table extends AnyTable> = { readonly [Name in keyof Table]: ReturnType<Table[Name]> }

export function namesOf<Table extends AnyTable>(table: Table): Record<keyof Table, true> {
  return Object.fromEntries(Object.keys(table).map((name) => [name, true])) as Record<keyof Table, true>
}

/** Reads the options of the table, and ignores any other. `prefix` goes before their names in errors. */
export function readOptions<Table extends AnyTable>(options: object, table: Table, prefix = ''): SettingsOf<Table> {
  const read = Object.entries(table).map(([name, check]) => [name, check(prefix + name, (options as never)[name])])
  return Object.fromEntries(read)
}

/** For an option that holds further options, such as `keepalive`. */
export function readGroup<Table extends AnyTable>(name: string, options: object, table: Table): SettingsOf<Table> {
  return readOptions(checkOptionNames(name, options, namesOf(table)), table, `${name}.`)
}

/** For an option without a default. */
export function ifGiven<Value, Setting>(check: (name: string, value: Value) => Setting) {
  return (name: string, value: Value | undefined) => (value === undefined ? undefined : check(name, value))
}

/**
 * For the arguments beyond a function's last. JavaScript would drop a schema or a `{ tls }` there without a word.
 * The index that `map` adds is let through.
 */
export function refuseSurplus(owner: string, surplus: readonly unknown[], remedy?: string): void {
  if (surplus.length === 0 || Object(surplus[0]) !== surplus[0]) return
  throw invalid(`${owner} got an argument too many.${remedy === undefined ? '' : ` ${remedy}.`}`)
}
