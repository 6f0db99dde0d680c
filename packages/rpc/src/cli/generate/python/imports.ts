import { atom, bracketed, fits, layOut } from './code.js'

/** What a generated module may import from each module, in the groups and the order of isort. */
const importable: Record<string, string[]>[] = [
  {
    abc: ['abstractmethod'],
    'collections.abc': ['Mapping', 'Sequence'],
    datetime: ['datetime'],
    typing: ['Any', 'Literal', 'NotRequired', 'Protocol', 'TypeAlias', 'TypedDict', 'Union'],
  },
  { numpy: ['np'], 'numpy.typing': ['NDArray'] },
  {
    rdma_rpc: ['rpc'],
    'rdma_rpc.stubs': [
      'AnyInputOnewayStub',
      'AnyInputStub',
      'IncomingItems',
      'Items',
      'Moved',
      'OnewayStub',
      'Reply',
      'Result',
      'Stream',
      'Stub',
      'TensorLike',
    ],
  },
]
const moduleAliases = ['np', 'rpc']

export const importableNames = importable.flatMap((group) => Object.values(group).flat())

/** Strings, and the names of fields and methods where they are defined, use no import. */
const unused = /"(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'|^ +\w+:|def \w+/gm

/** The imports that these lines need, with an empty line after each group. */
export function importsFor(lines: readonly string[]): string[] {
  const code = lines.join('\n').replace(unused, '')
  const used = new Set(code.match(/\p{XID_Continue}+/gu))
  return importable.flatMap((group) => {
    const statements = Object.entries(group).flatMap(([module, names]) => {
      const needed = names.filter((name) => used.has(name))
      if (needed.length === 0) return []
      if (moduleAliases.includes(needed[0] as string)) return [`import ${module} as ${needed[0]}`]
      const line = `from ${module} import ${needed.join(', ')}`
      return fits(line) ? [line] : layOut(bracketed(`from ${module} import (`, needed.map(atom), ')'), '', '', true)
    })
    return statements.length > 0 ? [...statements, ''] : []
  })
}
