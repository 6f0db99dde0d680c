import { builtins } from '@rdma-rpc/core'

type Json = string | number | readonly Json[]

const shortEscapes = new Map(Array.from('"\\\b\f\n\r\t', (character, index) => [character, '"\\bfnrt'[index]]))

/** The first 16 hexadecimal digits of the SHA-256 of `data` as compact JSON. */
export function fingerprint(data: Json): string {
  return builtins.crypto.createHash('sha256').update(spell(data)).digest('hex').slice(0, 16)
}

// Not JSON.stringify: it obeys a `toJSON` that any library may have put on a prototype.
function spell(data: Json): string {
  if (typeof data === 'number') return String(data)
  if (typeof data !== 'string') return `[${data.map(spell).join(',')}]`
  return `"${data.replace(/["\\]|[^ -\u{10ffff}]|\p{Surrogate}/gu, escapeCharacter)}"`
}

function escapeCharacter(character: string): string {
  return `\\${shortEscapes.get(character) ?? `u${character.charCodeAt(0).toString(16).padStart(4, '0')}`}`
}
