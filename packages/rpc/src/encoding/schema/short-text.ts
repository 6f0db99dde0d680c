import { latin1Of } from '../text.js'

/** V8 copies a slice up to this length, so a lookup that finds the string saves an allocation. */
export const maxCachedChars = 12

const slotBits = 10
// A slot holds three words of a string's bytes, padded with zeros, and then its length.
const words = new Int32Array(4 << slotBits)
const texts = new Array<string>(1 << slotBits).fill('')

/** By length: the bits of each word that belong to the text. */
const masks = Int32Array.from({ length: 4 * (maxCachedChars + 1) }, (_, index) => {
  const bytes = Math.min(4, Math.max(0, (index >> 2) - 4 * (index & 3)))
  return 2 ** (8 * bytes) - 1
})

/**
 * Reads Latin-1, with `maxCachedChars` in the view from `at`. Rows repeat their short strings: states, tags, countries.
 * A string is made from the words that were compared, so a peer that changes shared memory cannot plant a wrong one.
 */
export function readShortText(view: DataView, at: number, length: number): string {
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
