/// <reference lib="es2024.string" />
import type { ByteView } from '@rdma-rpc/core'

/** Up to here a loop in JavaScript beats a call into Node. */
const loopChars = 28
const chunkChars = 16
const fromCodes = String.fromCharCode

/** At least the size of `text` in UTF-8, and exact where the difference could matter to a limit. */
export function textBound(text: string): number {
  return text.length <= 128 ? text.length * 3 : Buffer.byteLength(text)
}

/** Writes the text if it is all ASCII, and returns whether it was. */
export function writeAscii(bytes: Uint8Array, at: number, text: string): boolean {
  let seen = 0
  for (let index = 0; index < text.length; index++) {
    const code = text.charCodeAt(index)
    seen |= code
    bytes[at + index] = code
  }
  return seen < 0x80
}

/** Writes well-formed text as UTF-8, for which there must be room, and returns where it ends. */
export function writeText({ bytes }: ByteView, at: number, text: string): number {
  if (text.length <= loopChars && writeAscii(bytes, at, text)) return at + text.length
  return at + bytes.write(text, at)
}

export function readText(memory: ByteView, start: number, end: number): string {
  const length = end - start
  // Whole chunks are loaded, so they must lie within the memory, though not within the text.
  if (length <= 2 * chunkChars && start + 2 * chunkChars <= memory.bytes.length) {
    const head = readAscii(memory.view, start, Math.min(length, chunkChars))
    if (head !== undefined) {
      if (length <= chunkChars) return head
      const tail = readAscii(memory.view, start + chunkChars, length - chunkChars)
      if (tail !== undefined) return head + tail
    }
  }
  return memory.bytes.toString(undefined, start, end)
}

/** The top bit of each of a word's first `count` bytes. */
function topBits(count: number): number {
  if (count >= 4) return 0x80808080 | 0
  return count <= 0 ? 0 : 0x808080 >> (24 - 8 * count)
}

function readAscii(view: DataView, at: number, length: number): string | undefined {
  const w = view.getInt32(at, true)
  const x = view.getInt32(at + 4, true)
  const y = view.getInt32(at + 8, true)
  const z = view.getInt32(at + 12, true)
  if ((w & topBits(length)) | (x & topBits(length - 4)) | (y & topBits(length - 8)) | (z & topBits(length - 12))) {
    return undefined
  }
  return latin1Of(w, x, y, z, length)
}

/** The first `length` bytes of four little-endian words. */
// One call with a fixed number of arguments is the only way to a flat string without the runtime or a temporary array.
// biome-ignore format: a table reads best with one row a line
export function latin1Of(w: number, x: number, y: number, z: number, length: number): string {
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
