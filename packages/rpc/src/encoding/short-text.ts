/** Up to here building a string in JavaScript beats a call into Node. */
export const maxShortChars = 48
const chunkChars = 12
/** Whole chunks are loaded, so this much of the memory must follow the text. */
export const shortTextSlack = chunkChars

const slotBits = 10
// A slot holds three words of a string's bytes, padded with zeros, and then its length.
const words = new Int32Array(4 << slotBits)
const texts = new Array<string>(1 << slotBits).fill('')

/** By length: the bits of each word that belong to the text. */
const masks = Int32Array.from({ length: 4 * (chunkChars + 1) }, (_, index) => {
  const bytes = Math.min(4, Math.max(0, (index >> 2) - 4 * (index & 3)))
  return 2 ** (8 * bytes) - 1
})

/** Reads Latin-1. */
export function readShortText(view: DataView, start: number, length: number): string {
  if (length <= chunkChars) return readCached(view, start, length)
  let text = ''
  for (let at = start, left = length; left > 0; at += chunkChars, left -= chunkChars) {
    text += latin1Of(view.getInt32(at, true), view.getInt32(at + 4, true), view.getInt32(at + 8, true), left)
  }
  return text
}

/**
 * Calls repeat their shortest strings: states, tags, tenants.
 * A string is made from the words that were compared, so a peer that changes shared memory cannot plant a wrong one.
 */
function readCached(view: DataView, at: number, length: number): string {
  const x = view.getInt32(at, true) & (masks[4 * length] as number)
  const y = view.getInt32(at + 4, true) & (masks[4 * length + 1] as number)
  const z = view.getInt32(at + 8, true) & (masks[4 * length + 2] as number)
  const slot = Math.imul(x ^ Math.imul(y ^ Math.imul(z, 31), 0x85ebca6b), 0x9e3779b1) >>> (32 - slotBits)
  const base = 4 * slot
  if (words[base] !== x || words[base + 1] !== y || words[base + 2] !== z || words[base + 3] !== length) {
    texts[slot] = latin1Of(x, y, z, length)
    words[base] = x
    words[base + 1] = y
    words[base + 2] = z
    words[base + 3] = length
  }
  return texts[slot] as string
}

const fromCodes = String.fromCharCode

/** The first `length` bytes of three little-endian words, or all twelve. */
// One call with a fixed number of arguments is the only way to a flat string without the runtime or a temporary array.
// biome-ignore format: a table reads best with one row a line
function latin1Of(x: number, y: number, z: number, length: number): string {
  const a = x & 255, b = (x >> 8) & 255, c = (x >> 16) & 255, d = (x >> 24) & 255
  const e = y & 255, f = (y >> 8) & 255, g = (y >> 16) & 255, h = (y >> 24) & 255
  const i = z & 255, j = (z >> 8) & 255, k = (z >> 16) & 255, l = (z >> 24) & 255
  switch (length) {
    case 0: return ''
    case 1: return fromCodes(a)
    case 2: return fromCodes(a, b)
    case 3: return fromCodes(a, b, c)
    case 4: return fromCodes(a, b, c, d)
    case 5: return fromCodes(a, b, c, d, e)
    case 6: return fromCodes(a, b, c, d, e, f)
    case 7: return fromCodes(a, b, c, d, e, f, g)
    case 8: return fromCodes(a, b, c, d, e, f, g, h)
    case 9: return fromCodes(a, b, c, d, e, f, g, h, i)
    case 10: return fromCodes(a, b, c, d, e, f, g, h, i, j)
    case 11: return fromCodes(a, b, c, d, e, f, g, h, i, j, k)
    default: return fromCodes(a, b, c, d, e, f, g, h, i, j, k, l)
  }
}
