/** Repeatable random data, so that every contender and every run gets the same payloads. */
export class Random {
  #state: number

  constructor(seed: number) {
    this.#state = Math.imul(seed + 1, 0x9e3779b1) | 1
  }

  /** From 0 up to 1, by xorshift. */
  fraction(): number {
    this.#state ^= this.#state << 13
    this.#state ^= this.#state >>> 17
    this.#state ^= this.#state << 5
    return (this.#state >>> 0) / 2 ** 32
  }

  /** Both ends are included. */
  integer(least: number, most: number): number {
    return least + Math.floor(this.fraction() * (most - least + 1))
  }

  /** From 0 up to `end`, with the small ones far more common, as among words and tokens. */
  skewed(end: number): number {
    return Math.floor(end * this.fraction() ** 3)
  }

  pick<T>(choices: readonly T[]): T {
    return choices[this.integer(0, choices.length - 1)] as T
  }

  word(): string {
    return WORDS[this.skewed(WORDS.length)] as string
  }

  id(): string {
    return this.integer(36 ** 5, 36 ** 6 - 1).toString(36)
  }

  /** Sentences of about `length` characters. `accented` is the share of words that are not ASCII. */
  text(length: number, accented = 0): string {
    let text = ''
    while (text.length < length) {
      text += this.fraction() < accented ? this.pick(ACCENTED_WORDS) : this.word()
      text += this.fraction() < 0.08 ? this.pick(['. ', ', ', '.\n']) : ' '
    }
    return text
  }

  fill<Bytes extends Uint8Array>(bytes: Bytes): Bytes {
    const pattern = Uint8Array.from({ length: Math.min(bytes.length, 4099) }, () => this.integer(0, 255))
    Buffer.from(bytes.buffer, bytes.byteOffset, bytes.length).fill(pattern)
    return bytes
  }
}

const WORDS = `the of and to in is that for it with as was on be by at this from or have not are which but one all were
  when there can more if will about up out them then some would other into time only could new these first may any
  order customer service request model answer question system number result value price account report change between
  because through example following important different information summary delivery payment shipping document language
  temperature performance configuration available recommendation international responsibility`.split(/\s+/)

/** The last two are beyond Latin-1, as a curly apostrophe or a dash is in most real text. */
const ACCENTED_WORDS = ['café', 'naïve', 'Zürich', 'señor', 'façade', 'déjà', 'it’s', '—']
