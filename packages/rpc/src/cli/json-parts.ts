// The checks and conversions that the JSON of every type is built from.
import { invalid, type RpcError } from '@rdma-rpc/core'

const maxNamedKeys = 50

export function checkKeys(json: object, known: string[], required: string[], place: () => string): void {
  const knownKeys = new Set(known)
  const unknown = Object.keys(json).filter((key) => !knownKeys.has(key))
  const missing = required.filter((key) => !Object.hasOwn(json, key))
  const faults = []
  if (unknown.length > 0) faults.push(`has the unknown ${nameKeys(unknown)}`)
  if (missing.length > 0) faults.push(`lacks the ${nameKeys(missing)}`)
  if (faults.length === 0) return
  const choices = unknown.length > 0 && known.length > 0 ? ` It takes the ${nameKeys(known)}.` : ''
  throw invalid(`${place()} ${faults.join(', and ')}.${choices}`)
}

function nameKeys(keys: string[]): string {
  const shown = keys.slice(0, maxNamedKeys).map((key) => JSON.stringify(key))
  const rest = keys.length > shown.length ? ` and ${keys.length - shown.length} more` : ''
  return `${keys.length === 1 ? 'key' : 'keys'} ${shown.join(', ')}${rest}`
}

export function scalarFromJson(type: string, json: unknown, place: () => string): unknown {
  if (type === 'date') return dateFromJson(json, place)
  if (type.startsWith('f')) return json === 'NaN' || json === 'Infinity' || json === '-Infinity' ? Number(json) : json
  if (!type.endsWith('64')) return json
  if (Number.isSafeInteger(json) || (typeof json === 'string' && /^-?\d+$/.test(json))) return BigInt(json as string)
  throw misfit(place(), 'a whole number, in quotes if it is beyond 2^53')
}

const isoDate =
  /^(\d{4}-\d\d-\d\d|[+-]\d{6}-\d\d-\d\d)(?:[T ](\d\d:\d\d(?::\d\d(?:\.\d{1,3}0*)?)?) ?(Z|[+-]\d\d:?\d\d))?$/

/** A time without a zone would mean another moment on each host. */
export function dateFromJson(json: unknown, place: () => string): Date {
  const [, day, time = '00:00', zone = 'Z'] =
    isoDate.exec(typeof json === 'string' ? json.trim().toUpperCase() : '') ?? []
  const date = new Date(`${day}T${time}${zone}`)
  // V8 takes the 30th of February for a day in March.
  if (!Number.isNaN(date.getTime()) && new Date(`${day}T00:00Z`).toJSON()?.startsWith(day as string)) return date
  throw misfit(
    place(),
    'a day such as "2030-01-31", or a time with its zone, to the millisecond: "2030-01-31T12:00:00Z"',
  )
}

export function misfit(what: string, expected: string): RpcError {
  return invalid(`${what} must be ${expected}.`)
}
