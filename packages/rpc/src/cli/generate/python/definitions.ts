import {
  atom,
  type Code,
  called,
  classLines,
  dictionary,
  generic,
  indent,
  layOut,
  prefixed,
  stringLiteral,
  union,
} from './code.js'
import { isPlainIdentifier, type Scope } from './names.js'

/** The Python types of one value. A sender may pass more than a receiver gets, such as a dict without its optional keys. */
export interface Typing {
  readonly received: Code
  readonly sent: Code
}

export interface Field {
  readonly name: string
  readonly typing: Typing
  /** Who may find the key absent: nobody, only the sender, or both ends. */
  readonly optionalFor?: 'sender' | 'both' | undefined
}

/** Ends the name of the type that a sender may pass. */
const sentSuffix = 'Init'
/** Names grow with each level of nesting. */
const maxNameLength = 64

export function exactly(type: Code): Typing {
  return { received: type, sent: type }
}

export function differs({ received, sent }: Typing): boolean {
  return received.flat !== sent.flat
}

export function unionOf(members: readonly Typing[]): Typing {
  return { received: union(members.map((each) => each.received)), sent: union(members.map((each) => each.sent)) }
}

/** `list` and `dict` are invariant, so a sender with a wider item type needs their read-only forms. */
export function collectionOf(kind: 'list' | 'dict', item: Typing): Typing {
  const keys = kind === 'dict' ? [atom('str')] : []
  const received = generic(kind, ...keys, item.received)
  return {
    received,
    sent: differs(item) ? generic(kind === 'dict' ? 'Mapping' : 'Sequence', ...keys, item.sent) : received,
  }
}

/** The top-level statements of a module. Each type follows the types that it uses. */
export class Definitions {
  readonly blocks: string[][] = []
  /** Names that are claimed for a type that is still being built. */
  private readonly pending = new Set<string>()

  constructor(private readonly scope: Scope) {}

  claim(hint: string): string {
    const half = maxNameLength / 2
    return this.scope.claim(hint.length > maxNameLength ? hint.slice(0, half) + hint.slice(-half) : hint, sentSuffix)
  }

  /** The type that `build` returns, under a name. If `build` defines a TypedDict by that name, no alias is needed. */
  named(hint: string, build: (name: string) => Typing, needsAlias = (_: Typing) => true): Typing {
    const name = this.claim(hint)
    this.pending.add(name)
    const typing = build(name)
    if (!this.pending.delete(name) || !needsAlias(typing)) return typing
    const alias = (aliasName: string, type: Code): Code => {
      this.blocks.push(layOut(prefixed(`${aliasName}: TypeAlias = `, type)))
      return atom(aliasName)
    }
    const received = alias(name, typing.received)
    return { received, sent: differs(typing) ? alias(name + sentSuffix, typing.sent) : received }
  }

  /** The hint for the member of a union, which must not take the union's own name. */
  memberHint(hint: string): string {
    return this.pending.has(hint) ? `${hint}Value` : hint
  }

  record(hint: string, fieldsOf: (name: string) => Field[]): Typing {
    const name = this.pending.delete(hint) ? hint : this.claim(hint)
    const fields = fieldsOf(name)
    const define = (typeName: string, annotate: (field: Field) => Code): Code => {
      this.blocks.push(typedDictLines(typeName, new Map(fields.map((field) => [field.name, annotate(field)]))))
      return atom(typeName)
    }
    const keyed = (type: Code, isOptional: boolean) => (isOptional ? generic('NotRequired', type) : type)
    const received = define(name, ({ typing, optionalFor }) => keyed(typing.received, optionalFor === 'both'))
    if (!fields.some(({ typing, optionalFor }) => differs(typing) || optionalFor === 'sender')) return exactly(received)
    const sent = define(name + sentSuffix, ({ typing, optionalFor }) => keyed(typing.sent, optionalFor !== undefined))
    // The fields of a TypedDict are invariant, so the wider one does not include the narrower.
    return { received, sent: union([received, sent]) }
  }
}

/** The class syntax needs keys that are identifiers, and that hide no name which the annotations use. */
function typedDictLines(name: string, annotations: Map<string, Code>): string[] {
  const entries = [...annotations]
  const usedNames = new Set(entries.flatMap(([, type]) => type.flat.split(/[[\]., |"]+/)))
  if (entries.every(([key]) => isPlainIdentifier(key) && !usedNames.has(key))) {
    const body = entries.flatMap(([key, type]) => layOut(prefixed(`${key}: `, type), indent))
    return classLines(name, atom('TypedDict'), body.length > 0 ? body : [`${indent}pass`])
  }
  const fields = dictionary(entries.map(([key, type]) => [stringLiteral(key), type]))
  return layOut(called(`${name} = TypedDict`, atom(stringLiteral(name)), fields))
}
