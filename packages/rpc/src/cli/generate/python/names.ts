// Turns the names of a contract into Python identifiers. The names themselves appear only in string literals.

const keywords = new Set(
  `False None True and as assert async await break class continue def del elif else except finally for from global if
  import in is lambda nonlocal not or pass raise return try while with yield`.split(/\s+/),
)

/** Blocks whose letters every supported Python knows. Node.js may have a later Unicode, with letters that Python refuses. */
const knownBlocks =
  /[\w\u00c0-\u024f\u0370-\u06ff\u0900-\u097f\u0e00-\u0e7f\u1e00-\u1fff\u3041-\u30fa\u30fc-\u30ff\u4e00-\u9fff\uac00-\ud7a3]/

/** The runs of characters that an identifier can hold. Python compares identifiers in the form NFKC. */
function wordsOf(name: string): string[] {
  const keep = (character: string) => (knownBlocks.test(character) ? character : ' ')
  return (
    name
      .normalize('NFKC')
      .replace(/[^\w]/gu, keep)
      .match(/\p{XID_Continue}+/gu) ?? []
  )
}

/** A leading underscore would make the name private, special or mangled, so the result starts with a letter. */
function startingWithLetter(text: string, prefix: string): string {
  const rest = text.replace(/^_+/, '')
  return /^\p{XID_Start}/u.test(rest) ? rest : `${prefix}${rest}`
}

export function isPlainIdentifier(name: string): boolean {
  return wordsOf(name)[0] === name && /^\p{XID_Start}/u.test(name) && !keywords.has(name)
}

/** `get-item` becomes `GetItem`. Only ASCII changes case, since other letters may leave the known blocks. */
export function pascalCase(name: string): string {
  const words = wordsOf(name).flatMap((word) => word.split('_'))
  return words.map((word) => word.replace(/^[a-z]/, (letter) => letter.toUpperCase())).join('')
}

export function methodIdentifier(name: string): string {
  return startingWithLetter(wordsOf(name).join('_'), 'method_')
}

export function serviceIdentifier(name: string): string {
  return isPlainIdentifier(name) ? name : startingWithLetter(pascalCase(name), 'Service')
}

/** The identifiers of one module or class. */
export class Scope {
  private readonly taken: Set<string>
  private readonly lastNumbers = new Map<string, number>()

  constructor(reserved: Iterable<string>) {
    this.taken = new Set([...keywords, ...reserved])
  }

  reserve(identifiers: Iterable<string>): void {
    for (const identifier of identifiers) this.taken.add(identifier)
  }

  /** Takes a free identifier that starts with `wanted`, and the same identifier followed by `companion`. */
  claim(wanted: string, companion = ''): string {
    const base = wanted.normalize('NFKC')
    let identifier = base
    let number = this.lastNumbers.get(base) ?? 0
    while (this.taken.has(identifier) || this.taken.has(identifier + companion)) {
      number++
      identifier = number === 1 ? `${base}_` : `${base}_${number}`
    }
    this.lastNumbers.set(base, number)
    this.reserve([identifier, identifier + companion])
    return identifier
  }

  /** Names that need no change come first, and the rest in sorted order, so a contract's order changes nothing. */
  claimAll(names: readonly string[], toIdentifier: (name: string) => string): Map<string, string> {
    const isUnchanged = (name: string) => toIdentifier(name) === name && !this.taken.has(name)
    const ordered = [...names.filter(isUnchanged), ...names.filter((name) => !isUnchanged(name)).sort()]
    return new Map(ordered.map((name) => [name, this.claim(toIdentifier(name))]))
  }
}
