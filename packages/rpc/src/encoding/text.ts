import type { HeadWriter } from './head-writer.js'

/** Up to here a loop in JavaScript beats a call into Node. */
export const loopChars = 48

const beyondLatin1 = /[\u0100-\uffff]/

/** It takes no time for a string that V8 holds as one byte a character. */
export function isWide(text: string): boolean {
  return beyondLatin1.test(text)
}

/**
 * Writes a byte for each character, behind room for a header, without advancing. Returns the bits of all their codes,
 * which tell whether a byte was enough.
 */
export function writeNarrow(writer: HeadWriter, headerBytes: number, text: string): number {
  const { length } = text
  const at = writer.room(headerBytes + length) + headerBytes
  const { view } = writer
  let seen = 0
  let index = 0
  for (; index + 4 <= length; index += 4) {
    const a = text.charCodeAt(index)
    const b = text.charCodeAt(index + 1)
    const c = text.charCodeAt(index + 2)
    const d = text.charCodeAt(index + 3)
    seen |= a | b | c | d
    view.setInt32(at + index, a | (b << 8) | (c << 16) | (d << 24), true)
  }
  for (; index < length; index++) {
    const code = text.charCodeAt(index)
    seen |= code
    view.setUint8(at + index, code)
  }
  return seen
}
