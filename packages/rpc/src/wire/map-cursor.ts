import type { ByteView } from '@rdma-rpc/core'

export function isMap({ bytes }: ByteView, start: number, end: number): boolean {
  const token = start < end ? (bytes[start] as number) : 0
  return (token & 0xf0) === 0x80 || token === 0xde || token === 0xdf
}

/**
 * Steps through the entries of a MessagePack map without building them. Each length is read once and then checked, so
 * a peer that changes shared memory meanwhile does no harm.
 */
export class MapCursor {
  valueStart = 0
  valueEnd: number
  /** Whether the value is a container of nothing but strings. */
  holdsOnlyText = false
  private keyStart = 0
  private entriesLeft: number

  constructor(
    readonly memory: ByteView,
    start: number,
    private readonly end: number,
    private readonly maxDepth: number,
  ) {
    const { view } = memory
    const token = view.getUint8(start)
    this.entriesLeft =
      token < 0xde ? token & 0x0f : token === 0xde ? view.getUint16(start + 1) : view.getUint32(start + 1)
    this.valueEnd = start + (token < 0xde ? 1 : token === 0xde ? 3 : 5)
  }

  /** Throws on malformed bytes, and unless the map ends at `end`. */
  next(): boolean {
    const at = this.valueEnd
    if (this.entriesLeft-- === 0) {
      if (at !== this.end) throw new Error('it does not end with its map')
      return false
    }
    const token = this.tokenAt(at)
    if (!isText(token)) throw new Error('a key is no string')
    this.keyStart = at + (token < 0xc0 ? 1 : 1 + (1 << (token - 0xd9)))
    this.valueStart = this.textEnd(token, at)
    this.holdsOnlyText = false
    this.valueEnd = this.stepOver(this.valueStart, this.maxDepth - 1)
    if (this.valueEnd > this.end) throw new Error('it ends within a value')
    return true
  }

  /** For an ASCII name. */
  keyIs(name: string): boolean {
    const { keyStart, memory } = this
    if (this.valueStart - keyStart !== name.length) return false
    for (let index = 0; index < name.length; index++) {
      if (memory.view.getUint8(keyStart + index) !== name.charCodeAt(index)) return false
    }
    return true
  }

  private tokenAt(at: number): number {
    if (at >= this.end) throw new Error('it ends within a value')
    return this.memory.view.getUint8(at)
  }

  private textEnd(token: number, at: number): number {
    const { view } = this.memory
    if (token < 0xc0) return at + 1 + (token & 0x1f)
    if (token === 0xd9) return at + 2 + view.getUint8(at + 1)
    return token === 0xda ? at + 3 + view.getUint16(at + 1) : at + 5 + view.getUint32(at + 1)
  }

  private stepOver(at: number, depthLeft: number): number {
    const token = this.tokenAt(at)
    if (token < 0x80 || token >= 0xe0) return at + 1
    if (token < 0xa0) return this.stepOverMembers(at + 1, (token < 0x90 ? 2 : 1) * (token & 0x0f), depthLeft)
    if (isText(token)) return this.textEnd(token, at)
    const { view } = this.memory
    // biome-ignore format: a table reads best with one row a line
    switch (token) {
      case 0xc0: case 0xc2: case 0xc3: return at + 1
      case 0xcc: case 0xd0: return at + 2
      case 0xcd: case 0xd1: return at + 3
      case 0xca: case 0xce: case 0xd2: return at + 5
      case 0xcb: case 0xcf: case 0xd3: return at + 9
      case 0xdc: return this.stepOverMembers(at + 3, view.getUint16(at + 1), depthLeft)
      case 0xdd: return this.stepOverMembers(at + 5, view.getUint32(at + 1), depthLeft)
      case 0xde: return this.stepOverMembers(at + 3, 2 * view.getUint16(at + 1), depthLeft)
      case 0xdf: return this.stepOverMembers(at + 5, 2 * view.getUint32(at + 1), depthLeft)
      default: throw new Error(`MessagePack type 0x${token.toString(16)} is not allowed`)
    }
  }

  private stepOverMembers(start: number, count: number, depthLeft: number): number {
    if (depthLeft <= 0) throw new Error('it nests too deeply')
    let at = start
    let holdsOnlyText = true
    for (let index = 0; index < count; index++) {
      const token = this.tokenAt(at)
      if (isText(token)) at = this.textEnd(token, at)
      else {
        holdsOnlyText = false
        at = this.stepOver(at, depthLeft - 1)
      }
    }
    this.holdsOnlyText = holdsOnlyText
    return at
  }
}

function isText(token: number): boolean {
  return (token & 0xe0) === 0xa0 || (token >= 0xd9 && token <= 0xdb)
}
