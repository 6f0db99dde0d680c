// A schema such as struct(), as Python types and as the expression that declares it.
import type { TensorType, Type } from '../../../encoding/index.js'
import { unknownToThisVersion } from '../../payloads.js'
import {
  anyType,
  atom,
  bracketed,
  type Code,
  called,
  dictionary,
  generic,
  noneType,
  prefixed,
  stringLiteral,
  union,
} from './code.js'
import { collectionOf, type Definitions, exactly, type Typing, unionOf } from './definitions.js'
import { pascalCase } from './names.js'

const numberKinds: Record<string, string> = { u: 'uint', i: 'int', f: 'float' }

function arrayOf(element: string): Code {
  return generic('NDArray', atom(`np.${element}`))
}

const leaves = new Map<string, Typing>([
  ['value', exactly(anyType)],
  ['region', exactly(atom('rpc.Region'))],
  ['bool', exactly(atom('bool'))],
  ['string', exactly(atom('str'))],
  ['date', exactly(atom('datetime'))],
  ['bytes', exactly(atom('bytes'))],
  ['u8clamped[]', exactly(arrayOf('uint8'))],
  ['span', { received: arrayOf('uint8'), sent: atom('Moved') }],
])

function leafTyping(name: string): Typing {
  const [, kind = '', bits, isArray] = /^([uif])(8|16|32|64)(\[\])?$/.exec(name) ?? []
  if (isArray) return exactly(arrayOf(`${numberKinds[kind]}${bits}`))
  if (bits) return exactly(atom(kind === 'f' ? 'float' : 'int'))
  const typing = leaves.get(name)
  if (typing === undefined) throw unknownToThisVersion(`the type ${name}`)
  return typing
}

function tensorTyping(element: TensorType | undefined): Typing {
  // The floats of ml_dtypes have no types for a checker.
  const isOfNumpy = element !== undefined && /^(bool|u?int\d+|float\d+)$/.test(element)
  const received = isOfNumpy ? arrayOf(element === 'bool' ? 'bool_' : element) : generic('NDArray', anyType)
  return { received, sent: union([received, atom('TensorLike')]) }
}

function literalOf(names: readonly string[]): Typing {
  return exactly(generic('Literal', ...names.map((name) => atom(stringLiteral(name)))))
}

export function schemaTyping(type: Type, hint: string, definitions: Definitions): Typing {
  const typingOf = (inner: Type, innerHint: string) => schemaTyping(inner, innerHint, definitions)
  switch (type.kind) {
    case 'struct':
      return definitions.record(hint, (own) =>
        type.members.map(({ name, type }) => ({
          name,
          typing: typingOf(type, own + pascalCase(name)),
          optionalFor: type.kind === 'optional' ? 'sender' : undefined,
        })),
      )
    case 'union':
      return unionOf(
        type.members.map(({ name, type }) =>
          definitions.record(hint + (pascalCase(name) || 'Case'), (own) => [
            { name: 'case', typing: literalOf([name]) },
            { name: 'value', typing: typingOf(type, `${own}Value`) },
          ]),
        ),
      )
    case 'enum':
      return literalOf(type.names)
    case 'list':
    case 'dict':
      return collectionOf(type.kind, typingOf(type.item, `${hint}Item`))
    case 'optional':
      return unionOf([typingOf(type.item, definitions.memberHint(hint)), exactly(noneType)])
    case 'tensor':
      return tensorTyping(type.element)
    default:
      return leafTyping(type.name)
  }
}

export function schemaExpression(type: Type): Code {
  switch (type.kind) {
    case 'struct':
    case 'union': {
      const members = dictionary(type.members.map(({ name, type }) => [stringLiteral(name), schemaExpression(type)]))
      return called(type.kind === 'struct' ? 'rpc.struct' : 'rpc.one_of', members)
    }
    case 'enum':
      return called('rpc.one_of', ...type.names.map((name) => atom(stringLiteral(name))))
    case 'list':
    case 'dict':
      return called(`rpc.${type.kind}_of`, schemaExpression(type.item))
    case 'optional':
      return called('rpc.optional', schemaExpression(type.item))
    case 'tensor': {
      const lengths = type.dims?.map((length) => atom(String(length ?? 'None')))
      const dims = lengths ? [prefixed('dims=', bracketed('[', lengths, ']'))] : []
      return called('rpc.tensor', ...(type.element ? [atom(stringLiteral(type.element))] : []), ...dims)
    }
    default:
      return type.name === 'value' ? called('rpc.value') : atom(stringLiteral(type.name))
  }
}
