/** Up to here building a string in JavaScript beats a call into Node. */
export const maxShortChars = 32
const chunkChars = 16
const maxCachedChars = 12
/** Whole chunks are loaded, so this much of the memory must follow the text. */
export const shortTextSlack = chunkChars

const slotBits = 10
// A slot holds three words of a string's bytes, padded with zeros, and then its length.
const words = new Int32Array(4 << slotBits)
const texts = new Array<string>(1 << slotBits).fill('')

/** By length: the bits of each word that belong to the text. */
const masks = Int32Array.from({ length: 4 * (maxCachedChars + 1) }, (_, index) => {
  const bytes = Math.min(4, Math.max(0, (index >> 2) - 4 * (index & 3)))
  return 2 ** (8 * bytes) - 1
})

/** Reads Latin-1. */
export function readShortText(view: DataView, start: number, length: number): string {
  if (length <= maxCachedChars) return readCached(view, start, length)
  const first = readChunk(view, start, length)
  return length <= chunkChars ? first : first + readChunk(view, start + chunkChars, length - chunkChars)
}

function readChunk(view: DataView, at: number, length: number): string {
  const w = view.getInt32(at, true)
  return latin1Of(w, view.getInt32(at + 4, true), view.getInt32(at + 8, true), view.getInt32(at + 12, true), length)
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
    texts[slot] = latin1Of(x, y, z, 0, length)
    words[base] = x
    words[base + 1] = y
    words[base + 2] = z
    words[base + 3] = length
  }
  return texts[slot] as string
}

const fromCodes = String.fromCharCode

/** The first `length` bytes of four little-endian words, or all sixteen. */
// One call with a fixed number of arguments is the only way to a flat string without the runtime or a temporary array.
// biome-ignore format: a table reads best with one row a line
function latin1Of(w: number, x: number, y: number, z: number, length: number): string {
  const a = w & 255, b = (w >> 8) & 255, c = (w >> 16) & 255, d = (w >> 24) & 255
  const e = x & 255, f = (x >> 8) & 255, g = (x >> 16) & 255, h = (x >> 24) & 255
  const i = y & 255, j = (y >> 8) & 255, k = (y >> 16) & 255, l = (y >> 24) & 255
  const m = z & 255, n = (z >> 8) & 255, o = (z >> 16) & 255, p = (z >> 24) & 255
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
    case 12: return fromCodes(a, b, c, d, e, f, g, h, i, j, k, l)
    case 13: return fromCodes(a, b, c, d, e, f, g, h, i, j, k, l, m)
    case 14: return fromCodes(a, b, c, d, e, f, g, h, i, j, k, l, m, n)
    case 15: return fromCodes(a, b, c, d, e, f, g, h, i, j, k, l, m, n, o)
    default: return fromCodes(a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p)
  }
}
