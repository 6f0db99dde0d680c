import type { HeadWriter } from '../head-writer.js'

const maxKeyLength = 31
const maxKeys = 2048
/** A full table is emptied after this many misses, so that keys which never recur cannot keep the others out. */
const missesToForget = 64 * maxKeys

const keysByName = new Map<string, MapKey>()
let misses = 0

/**
 * An ASCII name of up to 31 characters as MessagePack, which is written a word at a time. Messages repeat the order of
 * their keys, so each key predicts its neighbours, and few are looked up.
 */
export class MapKey {
  readonly byteLength: number
  /** Little-endian, and padded with zeros to four words at least, so that most keys need no loop. */
  readonly words: number[]
  private lastNext: MapKey = this
  private lastFirstWithin: MapKey = this

  constructor(readonly name: string) {
    this.byteLength = 1 + name.length
    this.words = [0xa0 | name.length, 0, 0, 0]
    for (let at = 1; at < this.byteLength; at++) {
      this.words[at >> 2] = (this.words[at >> 2] ?? 0) | (name.charCodeAt(at - 1) << (8 * (at & 3)))
    }
  }

  static fits(name: string): boolean {
    return name.length <= maxKeyLength && /^[ -~]*$/.test(name)
  }

  /** The key that follows this one in an object. Undefined if the table cannot hold it. */
  next(name: string): MapKey | undefined {
    if (this.lastNext.name === name) return this.lastNext
    const key = lookUp(name)
    if (key !== undefined) this.lastNext = key
    return key
  }

  /** The same for the first key of an object within this key's value. */
  firstWithin(name: string): MapKey | undefined {
    if (this.lastFirstWithin.name === name) return this.lastFirstWithin
    const key = lookUp(name)
    if (key !== undefined) this.lastFirstWithin = key
    return key
  }

  write(writer: HeadWriter): void {
    const { words } = this
    const at = writer.room(1 + maxKeyLength)
    const { view } = writer
    view.setInt32(at, words[0] as number, true)
    view.setInt32(at + 4, words[1] as number, true)
    view.setInt32(at + 8, words[2] as number, true)
    view.setInt32(at + 12, words[3] as number, true)
    for (let index = 4; index < words.length; index++) view.setInt32(at + 4 * index, words[index] as number, true)
    writer.at = at + this.byteLength
  }

  forgetNeighbours(): void {
    this.lastNext = this
    this.lastFirstWithin = this
  }
}

/** Stands for the key above a value that has none. */
export const rootKey = new MapKey('')

function lookUp(name: string): MapKey | undefined {
  return keysByName.get(name) ?? add(name)
}

function add(name: string): MapKey | undefined {
  if (keysByName.size === maxKeys) {
    if (++misses % missesToForget === 0) {
      keysByName.clear()
      rootKey.forgetNeighbours()
    }
    return undefined
  }
  if (!MapKey.fits(name)) return undefined
  const key = new MapKey(name)
  keysByName.set(name, key)
  return key
}
