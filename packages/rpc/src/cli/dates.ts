// JSON has no dates, so a string becomes one where the user, or the server's schema, says that one belongs.
import { isRecord, type Logger, messageOf } from '@rdma-rpc/core'
import { valueEncoding } from '../encoding/index.js'
import { dateMark } from '../endpoints/json-schemas.js'
import type { DescribedPayload } from '../endpoints/reflection.js'
import { UsageError } from './command.js'
import { dateFromJson } from './json-parts.js'
import { type JsonSchema, memberOf, referredTo } from './json-schema.js'
import { convertMarked } from './marked-fields.js'
import { jsonSchemaIn } from './services.js'

/** For each input of a method that takes `payload`. */
export function dateAdder(payload: DescribedPayload, paths: string[], logger: Logger): (json: unknown) => unknown {
  if (payload.encoding !== valueEncoding.id) {
    if (paths.length === 0) return (json) => json
    throw new UsageError('--date is for a value() or a Standard Schema. The date fields of a struct need no option.')
  }
  const schema = jsonSchemaIn(payload)
  return (json) => {
    const converted = paths.reduce((input, path) => convertMarked(input, 'date', path, dateFromJson), json)
    return schema ? withDatesOf(converted, schema, (error) => logger.warn({}, messageOf(error))) : converted
  }
}

/** A string that is no date stays as it is, for the schema to judge, and `onMisfit` hears why. */
function withDatesOf(json: unknown, root: JsonSchema, onMisfit: (error: unknown) => void): unknown {
  const convert = (part: unknown, schemas: unknown[], place: string): unknown => {
    const choices = expand(schemas, root)
    if (choices.length === 0) return part
    if (Array.isArray(part)) {
      const schemasAt = (index: number) =>
        choices.map(({ prefixItems, items }) => memberOf(prefixItems, index) ?? items)
      return part.map((item, index) => convert(item, schemasAt(index), `${place}[${index}]`))
    }
    if (isRecord(part)) {
      const schemasAt = (key: string) =>
        choices.map((each) => memberOf(each.properties, key) ?? each.additionalProperties)
      return Object.fromEntries(
        Object.entries(part).map(([key, item]) => [key, convert(item, schemasAt(key), `${place}.${key}`)]),
      )
    }
    const takingText = choices.filter(({ type = 'string' }) => [type].flat().includes('string'))
    if (typeof part !== 'string' || takingText.length === 0 || !takingText.every((each) => each[dateMark])) return part
    try {
      return dateFromJson(part, () => `To be sent as a date, ${place}`)
    } catch (error) {
      onMisfit(error)
      return part
    }
  }
  return convert(json, [root], 'input')
}

/** The schemas that a value may have to fit, with references followed and unions taken apart. */
function expand(schemas: unknown[], root: JsonSchema): JsonSchema[] {
  const seen = new Set(schemas)
  const choices: JsonSchema[] = []
  for (const schema of seen) {
    if (!isRecord(schema)) continue
    const parts = [schema.anyOf, schema.oneOf, schema.allOf].filter(Array.isArray).flat()
    if (typeof schema.$ref === 'string') parts.push(referredTo(schema.$ref, root))
    for (const part of parts) seen.add(part)
    if (parts.length === 0) choices.push(schema)
  }
  return choices
}
