import type { StandardJSONSchemaV1 } from '@standard-schema/spec'
import type { Payload } from '../encoding/index.js'

/** Marks a place that takes a `Date`, which JSON Schema has no type for. */
export const dateMark = 'x-javascript-date'

interface ZodOverride {
  zodSchema: { _zod: { def: { type: string; coerce?: boolean } } }
  jsonSchema: object
}

/** Without these, zod refuses a whole schema for one part that JSON cannot hold. */
const zodOptions = {
  unrepresentable: 'any',
  override({ zodSchema, jsonSchema }: ZodOverride): void {
    const { type, coerce } = zodSchema._zod.def
    if (type === 'date' && !coerce) Object.assign(jsonSchema, { type: 'string', format: 'date-time', [dateMark]: true })
  },
}

const known = new WeakMap<Payload, string | undefined>()

/** The text of a JSON Schema for what the payload's sender passes. Undefined if the payload's library gives none. */
export function jsonSchemaOf(payload: Payload): string | undefined {
  if (!known.has(payload)) known.set(payload, convert(payload as Partial<StandardJSONSchemaV1>))
  return known.get(payload)
}

function convert({ '~standard': standard }: Partial<StandardJSONSchemaV1>): string | undefined {
  try {
    const libraryOptions = standard?.vendor === 'zod' ? zodOptions : undefined
    return JSON.stringify(standard?.jsonSchema?.input({ target: 'draft-2020-12', libraryOptions }))
  } catch {
    return undefined
  }
}
