// Python expressions, and their layout as ruff and black would print them.

/** An expression. One with `items` can be spread over lines, between `open` and `close`. */
export interface Code {
  /** The whole expression on one line. */
  readonly flat: string
  readonly spread?: { readonly open: string; readonly items: readonly Code[]; readonly close: string }
  /** Set if the expression is a union of types. */
  readonly members?: readonly Code[]
}

export const indent = '    '
const lineWidth = 88

export function atom(text: string): Code {
  return { flat: text }
}

export const anyType = atom('Any')
export const noneType = atom('None')

export function bracketed(open: string, items: readonly Code[], close: string): Code {
  const flat = `${open}${items.map((item) => item.flat).join(', ')}${close}`
  return items.length === 0 ? { flat } : { flat, spread: { open, items, close } }
}

export function called(name: string, ...args: Code[]): Code {
  return bracketed(`${name}(`, args, ')')
}

export function generic(name: string, ...args: Code[]): Code {
  return bracketed(`${name}[`, args, ']')
}

export function prefixed(prefix: string, { flat, spread }: Code): Code {
  return { flat: prefix + flat, ...(spread && { spread: { ...spread, open: prefix + spread.open } }) }
}

export function dictionary(entries: readonly (readonly [key: string, value: Code])[]): Code {
  const items = entries.map(([key, value]) => prefixed(`${key}: `, value))
  return bracketed('{', items, '}')
}

export function union(types: readonly Code[]): Code {
  const distinct = new Map(types.flatMap((type) => type.members ?? [type]).map((type) => [type.flat, type]))
  const members = [...distinct.values()]
  if (distinct.has(anyType.flat) || members.length <= 1) return members.length === 1 ? (members[0] as Code) : anyType
  const spelledOut = generic('Union', ...members)
  // A quoted name has no | operator.
  if (members.some(isQuoted)) return { ...spelledOut, members }
  return { ...spelledOut, flat: members.map((member) => member.flat).join(' | '), members }
}

export function isQuoted(code: Code): boolean {
  return code.flat.startsWith('"')
}

/** Everything but letters, digits and printable ASCII is escaped, so no text can end the literal or hide in it. */
export function stringLiteral(text: string): string {
  const quote = text.split('"').length > text.split("'").length ? "'" : '"'
  const escaped = text.replace(/[\\"']|[^ -~\p{L}\p{N}]|\p{Default_Ignorable_Code_Point}/gu, (character) => {
    if (character === '\\' || character === quote) return `\\${character}`
    if (character === '"' || character === "'") return character
    const hex = (character.codePointAt(0) as number).toString(16)
    return hex.length > 4 ? `\\U${hex.padStart(8, '0')}` : `\\u${hex.padStart(4, '0')}`
  })
  return `${quote}${escaped}${quote}`
}

/** Counts every character beyond ASCII as wide. Spreading a line early does no harm. */
export function fits(line: string): boolean {
  return line.length <= lineWidth && line.replace(/[^ -~]/g, '  ').length <= lineWidth
}

/**
 * The lines of a statement. A formatter keeps a list spread if it ends with a comma, so the result is formatted at any
 * line width from 88 up. A subscript with one item cannot end with a comma, so its item is spread in its place.
 */
export function layOut(code: Code, margin = '', suffix = '', mustSpread = false): string[] {
  const line = `${margin}${code.flat}${suffix}`
  if (code.spread === undefined || (mustSpread ? !takesComma(code) && fits(line) : fits(line))) return [line]
  const { open, items, close } = code.spread
  const isLoneSubscript = /\w\[$/.test(open) && items.length === 1
  const inner = items.flatMap((item) => layOut(item, margin + indent, isLoneSubscript ? '' : ',', isLoneSubscript))
  return [margin + open, ...inner, margin + close + suffix]
}

function takesComma({ spread }: Code): boolean {
  return spread !== undefined && (spread.items.length > 1 || spread.items.some(takesComma))
}

export function classLines(name: string, base: Code, body: readonly string[]): string[] {
  return [...layOut(called(`class ${name}`, base), '', ':'), ...body]
}
