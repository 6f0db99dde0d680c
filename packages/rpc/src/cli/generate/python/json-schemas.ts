// A JSON Schema as Python types. Whatever they cannot express is `Any`, so they never refuse what the schema takes.
import { isRecord } from '@rdma-rpc/core'
import { dateMark } from '../../../endpoints/json-schemas.js'
import { type JsonSchema, referredTo } from '../../json-schema.js'
import { anyType, atom, type Code, generic, noneType, stringLiteral, union } from './code.js'
import { collectionOf, type Definitions, exactly, type Typing, unionOf } from './definitions.js'
import { pascalCase } from './names.js'

const maxDepth = 64
const anything = exactly(anyType)
const scalars = new Map([
  ['string', 'str'],
  ['integer', 'int'],
  ['number', 'float'],
  ['boolean', 'bool'],
  ['null', 'None'],
])

/** A schema whose type is being built. Only one with a name can be referred to meanwhile. */
interface Unfinished {
  readonly name: string | undefined
  readonly containers: number
}

/** `name` is the payload's type, which `definitions` is building. */
export function jsonSchemaTyping(root: JsonSchema, name: string, definitions: Definitions): Typing {
  return new Converter(root, name, definitions).typingOf(root, name, name)
}

class Converter {
  private readonly finished = new Map<unknown, Typing>()
  private readonly unfinished = new Map<unknown, Unfinished>()
  /** How many lists and dicts enclose the current schema. */
  private containers = 0

  constructor(
    private readonly root: JsonSchema,
    private readonly rootName: string,
    private readonly definitions: Definitions,
  ) {}

  typingOf(schema: unknown, hint: string, name?: string): Typing {
    if (!isRecord(schema) || this.unfinished.size >= maxDepth) return anything
    const known = this.known(schema)
    if (known !== undefined) return known
    this.unfinished.set(schema, { name, containers: this.containers })
    const typing = this.convert(schema, hint)
    this.unfinished.delete(schema)
    this.finished.set(schema, typing)
    return typing
  }

  /** A type may hold itself, by its quoted name, but only inside a container. */
  private known(schema: unknown): Typing | undefined {
    const unfinished = this.unfinished.get(schema)
    if (unfinished === undefined) return this.finished.get(schema)
    const { name, containers } = unfinished
    return name !== undefined && containers < this.containers ? exactly(atom(`"${name}"`)) : anything
  }

  private convert(schema: JsonSchema, hint: string): Typing {
    if (schema[dateMark] === true) return exactly(atom('datetime'))
    const values = Object.hasOwn(schema, 'const') ? [schema.const] : schema.enum
    if (Array.isArray(values)) return exactly(literalsOf(values))
    const branches = schema.anyOf ?? schema.oneOf
    const isCombined = branches !== undefined || schema.$ref !== undefined
    if (schema.allOf !== undefined || (isCombined && schema.properties !== undefined)) {
      const merged = this.merge(schema)
      return merged === undefined ? anything : this.ofType(merged.type, merged, hint)
    }
    if (typeof schema.$ref === 'string') return this.follow(schema.$ref)
    if (Array.isArray(branches)) {
      const hintOf = (branch: unknown) => this.definitions.memberHint(hint + tagOf(branch))
      return unionOf(branches.map((branch) => this.typingOf(branch, hintOf(branch))))
    }
    if (!Array.isArray(schema.type)) return this.ofType(schema.type, schema, hint)
    return unionOf(
      [...new Set(schema.type)].map((type) => this.ofType(type, schema, this.definitions.memberHint(hint))),
    )
  }

  private follow(reference: string): Typing {
    const target = referredTo(reference, this.root)
    const known = this.known(target)
    if (known !== undefined) return known
    const hint = this.rootName + pascalCase(reference.slice(reference.lastIndexOf('/') + 1))
    const build = (name: string) => this.typingOf(target, name, name)
    const typing = this.definitions.named(hint, build, ({ received }) => received.spread !== undefined)
    // Later references get the name. Spelling the type out for each could double the module at every level.
    this.finished.set(target, typing)
    return typing
  }

  private ofType(type: unknown, schema: JsonSchema, hint: string): Typing {
    if (type !== 'array' && type !== 'object') return exactly(atom(scalars.get(type as string) ?? anyType.flat))
    this.containers++
    const typing = type === 'array' ? this.listOf(schema, hint) : this.objectOf(schema, hint)
    this.containers--
    return typing
  }

  /** A tuple arrives as a list too. */
  private listOf({ prefixItems, items }: JsonSchema, hint: string): Typing {
    const schemas = Array.isArray(prefixItems) ? [...prefixItems, ...(items ? [items] : [])] : [items]
    return collectionOf('list', unionOf(schemas.map((each) => this.typingOf(each, `${hint}Item`))))
  }

  /** A TypedDict has no other keys than its own, so an object that declares further keys is a dict. */
  private objectOf({ properties, required, additionalProperties }: JsonSchema, hint: string): Typing {
    if (!isRecord(properties) || additionalProperties) {
      const hasFields = isRecord(properties) && Object.keys(properties).length > 0
      return collectionOf('dict', hasFields ? anything : this.typingOf(additionalProperties, `${hint}Item`))
    }
    const requiredKeys = new Set(Array.isArray(required) ? required : [])
    return this.definitions.record(hint, (own) =>
      Object.entries(properties).map(([name, schema]) => ({
        name,
        typing: this.typingOf(schema, own + pascalCase(name)),
        optionalFor: requiredKeys.has(name) ? undefined : 'both',
      })),
    )
  }

  /** One schema with the type and the fields of all that must hold. Undefined if any of them is a union. */
  private merge(schema: JsonSchema): JsonSchema | undefined {
    const parts = new Set([schema])
    for (const { allOf, $ref, anyOf, oneOf } of parts) {
      if (anyOf !== undefined || oneOf !== undefined) return undefined
      const further = [allOf, typeof $ref === 'string' && referredTo($ref, this.root)].flat()
      for (const part of further) if (isRecord(part)) parts.add(part)
    }
    const merged: JsonSchema = Object.fromEntries([...parts].flatMap(Object.entries))
    const fields = [...parts].map(({ properties }) => properties).filter(isRecord)
    if (fields.length > 0) merged.properties = Object.fromEntries(fields.flatMap(Object.entries))
    return merged[dateMark] ? undefined : { ...merged, required: [...parts].flatMap(({ required }) => required ?? []) }
  }
}

function literalsOf(values: readonly unknown[]): Code {
  const literals = values.map(literalOf).filter((literal) => literal !== undefined)
  const others = values.filter((value) => literalOf(value) === undefined)
  const otherTypes = others.map((value) =>
    value === null ? noneType : typeof value === 'number' ? atom('float') : anyType,
  )
  return union([...(literals.length > 0 ? [generic('Literal', ...literals.map(atom))] : []), ...otherTypes])
}

function literalOf(value: unknown): string | undefined {
  if (typeof value === 'string') return stringLiteral(value)
  if (typeof value === 'boolean') return value ? 'True' : 'False'
  return Number.isSafeInteger(value) ? String(value) : undefined
}

/** Names a member of a discriminated union after its constant field. */
function tagOf(schema: unknown): string {
  const fields = isRecord(schema) && isRecord(schema.properties) ? Object.values(schema.properties) : []
  const tag = fields.map((field) => isRecord(field) && field.const).find((value) => typeof value === 'string')
  return pascalCase(tag ?? '')
}
