const maxKeyLength = 31
const maxKeys = 2048
/** A full table is emptied after this many misses, so that keys which never recur cannot keep the others out. */
const missesToForget = 64 * maxKeys

/** An ASCII name of up to 31 characters as MessagePack, which is compared and written a word at a time. */
export class MapKey {
  readonly byteLength: number
  /** Little-endian, and padded with zeros. */
  readonly words: number[]
  /** The key that was written after this one last time. */
  next: MapKey = this

  constructor(readonly name: string) {
    this.byteLength = 1 + name.length
    this.words = [0xa0 | name.length]
    for (let at = 1; at < this.byteLength; at++) {
      this.words[at >> 2] = (this.words[at >> 2] ?? 0) | (name.charCodeAt(at - 1) << (8 * (at & 3)))
    }
  }

  static fits(name: string): boolean {
    return name.length <= maxKeyLength && /^[ -~]*$/.test(name)
  }

  /** Whether it lies whole between `at` and `end`. */
  isAt(view: DataView, at: number, end: number): boolean {
    const { words, byteLength } = this
    if (at + byteLength > end) return false
    const whole = byteLength >> 2
    for (let index = 0; index < whole; index++) if (view.getInt32(at + 4 * index, true) !== words[index]) return false
    let rest = 0
    for (let index = byteLength - 1; index >= 4 * whole; index--) rest = (rest << 8) | view.getUint8(at + index)
    return 4 * whole === byteLength || rest === words[whole]
  }

  /** Returns where it ends. It overwrites up to three bytes after that. */
  write(view: DataView, at: number): number {
    const { words } = this
    view.setInt32(at, words[0] as number, true)
    for (let index = 1; index < words.length; index++) view.setInt32(at + 4 * index, words[index] as number, true)
    return at + this.byteLength
  }
}

/** The keys that a writer has met. Messages repeat their order, so each predicts the next, and few are looked up. */
export class KnownKeys {
  private latest = new MapKey('')
  private readonly byName = new Map<string, MapKey>()
  private misses = 0

  get(name: string): MapKey | undefined {
    const predicted = this.latest.next
    if (predicted.name !== name) return this.lookUp(name)
    this.latest = predicted
    return predicted
  }

  private lookUp(name: string): MapKey | undefined {
    const key = this.byName.get(name) ?? this.add(name)
    if (key === undefined) return undefined
    this.latest.next = key
    this.latest = key
    return key
  }

  private add(name: string): MapKey | undefined {
    if (this.byName.size === maxKeys) {
      if (++this.misses % missesToForget === 0) this.forget()
      return undefined
    }
    if (!MapKey.fits(name)) return undefined
    const key = new MapKey(name)
    this.byName.set(name, key)
    return key
  }

  private forget(): void {
    this.byName.clear()
    this.latest = new MapKey('')
  }
}
