import type { ServiceDescription } from '../../../endpoints/reflection.js'
import { atom, called, classLines, dictionary, fits, generic, indent, layOut, prefixed, stringLiteral } from './code.js'
import { Definitions } from './definitions.js'
import { importableNames, importsFor } from './imports.js'
import { defineMethod } from './methods.js'
import { methodIdentifier, pascalCase, Scope, serviceIdentifier } from './names.js'

const header = [
  '"""Written by `rdma-rpc generate python`. Change the contract and run that again."""',
  '',
  '# The names are those of the contract, whatever their style and length.',
  '# ruff: noqa',
  '',
]

const builtInTypes = ['bool', 'bytes', 'dict', 'float', 'int', 'list', 'str']
/** The bodies of the protocols use these, and a method of the same name would hide them. */
const usedInProtocols = importableNames.filter((name) => /^(rpc|abstractmethod|[A-Z]\w+)$/.test(name))

/** The lines of a Python module. They depend only on the services, and not on where they came from. */
export function pythonModule(services: readonly ServiceDescription[]): string[] {
  const scope = new Scope([...importableNames, ...builtInTypes])
  const sorted = services.toSorted((a, b) => (a.name < b.name ? -1 : 1))
  const namesOf = (named: readonly { name: string }[]) => named.map(({ name }) => name)
  const identifiers = scope.claimAll(namesOf(sorted), serviceIdentifier)
  const methodIdentifiers = sorted.map(({ methods }) =>
    new Scope(usedInProtocols).claimAll(namesOf(methods), methodIdentifier),
  )
  for (const taken of methodIdentifiers) scope.reserve(taken.values())

  const definitions = new Definitions(scope)
  sorted.forEach((service, index) => {
    const identifier = identifiers.get(service.name) as string
    defineService(service, identifier, methodIdentifiers[index] as Map<string, string>, definitions)
  })
  const body = joinBlocks(definitions.blocks)
  return [...header, ...importsFor(body), ...(isClass(definitions.blocks[0]) ? [''] : []), ...body]
}

function defineService(
  { name, methods }: ServiceDescription,
  identifier: string,
  methodIdentifiers: Map<string, string>,
  definitions: Definitions,
): void {
  const prefix = serviceIdentifier(pascalCase(identifier))
  const protocols = [definitions.claim(`${prefix}Handlers`), definitions.claim(`${prefix}Client`)] as const
  const defined = methods.map((method) => {
    const key = methodIdentifiers.get(method.name) as string
    return { key, ...defineMethod(method, key, prefix + pascalCase(key), definitions) }
  })
  const protocol = (className: string, purpose: string, body: string[]) =>
    classLines(className, atom('Protocol'), [`${indent}"""${purpose}"""`, ...body])
  const handlers = defined.flatMap(({ handler }) => ['', ...handler])
  const stubs = defined.flatMap(({ stub }, index) => (index === 0 ? ['', ...stub] : stub))

  const declarations = dictionary(defined.map(({ key, declaration }) => [stringLiteral(key), declaration]))
  const declaration = called('rpc.service', atom(stringLiteral(name)), declarations)
  const annotation = prefixed(`${identifier}: `, generic('rpc.Service', ...protocols.map(atom)))
  definitions.blocks.push(
    protocol(protocols[0], 'What `server.add` takes. Each method may be a `def` or an `async def`.', handlers),
    protocol(protocols[1], 'What `connection.client` returns.', stubs),
    fits(`${annotation.flat} = rpc.service(`)
      ? layOut(prefixed(`${annotation.flat} = `, declaration))
      : [...layOut(annotation), ...layOut(prefixed(`${identifier} = `, declaration))],
  )
}

/** Two empty lines surround a class, and one separates other statements. */
function joinBlocks(blocks: readonly string[][]): string[] {
  return blocks.flatMap((block, index) => {
    if (index === 0) return block
    return isClass(block) || isClass(blocks[index - 1]) ? ['', '', ...block] : ['', ...block]
  })
}

function isClass(block: readonly string[] | undefined): boolean {
  return block?.[0]?.startsWith('class ') === true
}
